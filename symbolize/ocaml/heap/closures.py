# cython: language_level=3
# mypy: disable-error-code="attr-defined"
"""Reads closures.

Field 1 holds the arity in its top byte, and below that the index of the first captured value. The
code is in field 0 if the function takes one argument, and in field 2 if it takes more.
"""

import cython
from cython.cimports.libc.stdint import int64_t, uint32_t, uint64_t
from cython.cimports.symbolize.ocaml.heap.blocks import CLOSURE_TAG, INFIX_TAG
from cython.cimports.symbolize.unwind.memory import peek

from symbolize.ocaml.heap.blocks import Blocks


def first_captured(blocks: Blocks, closure: uint32_t) -> uint32_t:
    size: uint64_t = blocks.size(closure)
    return min(blocks.field(closure, 1) << 8 >> 9, size) if size > 1 else size


def code_of(blocks: Blocks, closure: uint32_t) -> uint64_t:
    """The function that it runs, or 0. For a partial application, that is the function applied."""
    size: uint32_t = blocks.size(closure)
    if size < 3:
        return 0
    arity: int64_t = _arity(blocks.field(closure, 1))
    code: uint64_t = blocks.field(closure, 2 if arity > 1 or arity < 0 else 0)
    # `caml_curryN` captures one argument, and then a closure that takes one more than it does.
    fields: uint64_t = size
    applied: uint64_t = blocks.field(closure, size - 1)
    while arity > 0 and fields == (4 if arity == 1 else 5) and code < blocks.generated_end:
        header: uint64_t = peek(blocks.memory, applied - 8)
        arity += 1
        is_closure: cython.bint = header & 255 in (CLOSURE_TAG, INFIX_TAG)
        if not is_closure or _arity(peek(blocks.memory, applied + 8)) != arity:
            break
        code = peek(blocks.memory, applied + 16)
        fields = header >> 10
        applied = peek(blocks.memory, applied + 8 * (fields - 1))
    return code


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _arity(information: uint64_t) -> int64_t:
    """It is negative for a function of a tuple."""
    return cython.cast(int64_t, information) >> 56
