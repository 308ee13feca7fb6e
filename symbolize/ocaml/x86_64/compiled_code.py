# cython: language_level=3
"""True frames for the parts of compiled OCaml whose CFI is wrong. Each function gives a layer."""

from collections.abc import Sequence

import cython
from cython.cimports.libc.stdint import uint32_t, uint64_t
from cython.cimports.symbolize.unwind.rows import Layer, reset_rule
from cython.cimports.symbolize.unwind.rule import CALL, Rule

from symbolize.ocaml.frametable import RETURN_TO_C

_CALL = cython.declare(cython.uchar, 0xE8)
_JUMP = cython.declare(cython.uchar, 0xE9)
_SHORT_JUMP = cython.declare(cython.uchar, 0xEB)
_POP_RBP = cython.declare(cython.uchar, 0x5D)


def frame_table_rows(
    cfi: Layer, text: bytes, return_addresses: Sequence[int], frame_sizes: Sequence[int]
) -> Layer:
    """Calls to the collector and for bounds errors are placed after their function's body.

    There the CFI leaves out the trap frames of any `try` around them, and the frame table is right.
    """
    layer: Layer = cfi.empty_like()
    code: cython.p_const_uchar = text
    numbers: dict[int, int] = {}
    for address, size in zip(return_addresses, frame_sizes, strict=True):
        after: uint64_t = address
        at: uint64_t = after - cfi.start
        if not 5 <= at < cfi.end - cfi.start or code[at - 5] != _CALL or size == RETURN_TO_C:
            continue
        if size not in numbers:
            numbers[size] = _plain_rule(cfi, size)
        number: uint32_t = numbers[size]
        if cfi.number_at(after - 1) != number:
            # After a collection, a jump leads back into the body.
            layer.add(after - 5, after + (code[at] in (_JUMP, _SHORT_JUMP)), number)
    return layer


def stack_growth_rows(cfi: Layer, text: bytes, functions: list[tuple[int, int, int]]) -> Layer:
    """From OCaml 5 a function may end with this, which runs before its prologue:

        push $words; call caml_call_realloc_stack; pop %r10; jmp back

    The CFI counts the frame of the body, and the frame table has no entry.
    """
    layer: Layer = cfi.empty_like()
    code: cython.p_const_uchar = text
    bare: uint32_t = _plain_rule(cfi, 8)
    pushed: uint32_t = _plain_rule(cfi, 16)
    for function in functions:
        end: uint64_t = function[1]
        at: uint64_t = end - cfi.start
        if not 17 <= at <= cfi.end - cfi.start:
            continue
        jump: uint64_t = at - (5 if code[at - 5] == _JUMP and code[at - 6] == 0x5A else 2)
        call: uint64_t = jump - 7
        push: uint64_t = call - (2 if code[call - 1] else 5)
        if (
            code[jump] in (_JUMP, _SHORT_JUMP)
            and code[jump - 2] == 0x41
            and code[jump - 1] == 0x5A
            and code[call] == _CALL
            and code[push] in (0x68, 0x6A)
        ):
            layer.add(cfi.start + push, cfi.start + call, bare)
            layer.add(cfi.start + call, cfi.start + jump, pushed)
            layer.add(cfi.start + jump, end, bare)
    return layer


def epilogue_rows(cfi: Layer, text: bytes) -> Layer:
    """With frame pointers, the CFI misses the `pop %rbp` before a return or a tail call."""
    layer: Layer = cfi.empty_like()
    code: cython.p_const_uchar = text
    bare: uint32_t = _plain_rule(cfi, 8)
    pushed: uint32_t = _plain_rule(cfi, 16)
    at: cython.Py_ssize_t
    for at in range(4, len(text) - 2):
        if code[at] == _POP_RBP and _is_epilogue(code + at):
            after: uint64_t = cfi.start + at + 1
            if cfi.number_at(after) == pushed:
                layer.add(after, after + 1, bare)
    return layer


@cython.cfunc
@cython.exceptval(check=False)
def _is_epilogue(pop: cython.p_const_uchar) -> cython.bint:
    """Whether the byte is followed by `ret` or `jmp`, and is not the distance of a branch."""
    leaves: cython.bint = pop[1] in (0xC3, _JUMP, _SHORT_JUMP, 0xFF) or (
        pop[1] == 0x41 and pop[2] == 0xFF
    )
    after_add: cython.bint = pop[-3] == 0x83 and pop[-2] == 0xC4  # add $size, %rsp
    distance: cython.bint = pop[-1] >> 4 == 7 or pop[-1] == _SHORT_JUMP or pop[-3] == _CALL
    return leaves and (after_add or not distance)


@cython.cfunc
def _plain_rule(layer: Layer, size: cython.int) -> uint32_t:
    rule = cython.declare(Rule)
    reset_rule(cython.address(rule), CALL, size)
    return layer.pool.number(cython.address(rule))
