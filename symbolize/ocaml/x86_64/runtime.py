"""True frames for the parts of OCaml's assembly runtime (runtime/amd64.S) whose CFI is wrong."""

from collections.abc import Iterator
from typing import NamedTuple

from symbolize.unwind.frame_rule import FrameRule, RuleKind, RuleSpan
from symbolize.unwind.patterns import CodePattern
from symbolize.x86_64.registers import Register

RUNTIME_REACH = 4096  # all of amd64.S lies this close to caml_raise_exn
_TEST_BACKTRACE_ACTIVE = "49 f7 86 .. .. 00 00 01 00 00 00"  # testq $1, backtrace_active(%r14)
_LOAD_STACK = "49 8b 66 .."  # mov exn_handler(%r14), %rsp, or the same from c_stack
_POP_HANDLER = "41 8f 46 .."  # pop exn_handler(%r14)
_CALL = "e8 .. .. .. .."
_ENTER = "55 48 89 e5"  # push %rbp; mov %rsp, %rbp
_RAISE_EXN = CodePattern((f"{_TEST_BACKTRACE_ACTIVE} 75 .. {_LOAD_STACK}", None))

# Once a raise has reset rsp, the frames above the handler are gone. On top of the stack are then
# the link to the previous handler and the handler's address.
_AT_TRAP = FrameRule(16, kind=RuleKind.JUMP)
_AT_HANDLER = FrameRule(8, kind=RuleKind.JUMP)

_INLINE_RAISE = CodePattern(
    (_LOAD_STACK, None),
    (_POP_HANDLER, _AT_TRAP),
    ("41 5b", _AT_HANDLER),  # pop %r11
    ("41 ff e3", FrameRule(0, kind=RuleKind.JUMP, rip_in=Register.R11)),  # jmp *%r11
)
_LANDINGS = (
    CodePattern((_LOAD_STACK, None), (_POP_HANDLER, _AT_TRAP), ("c3", _AT_HANDLER)),
    CodePattern((_LOAD_STACK, None), (_POP_HANDLER, _AT_TRAP), ("4d 8b 7e .. c3", _AT_HANDLER)),
    CodePattern((_LOAD_STACK, None), (_POP_HANDLER, _AT_TRAP), ("4d 8b 3e c3", _AT_HANDLER)),
    CodePattern((_LOAD_STACK, None), ("4d 8d 5e .. 41 8f 03", _AT_TRAP), ("c3", _AT_HANDLER)),
)

_CALLEE_SAVED = (Register.RBX, Register.RBP, Register.R12, Register.R13, Register.R14, Register.R15)
_PUSHED_BY_START = tuple((saved, -16 - 8 * index) for index, saved in enumerate(_CALLEE_SAVED))


class Runtime(NamedTuple):
    raise_exn: int  # offset in the text
    backtrace_active: int  # offset in the domain state
    frame_pointers: bool


def find_runtime(text: bytes) -> Runtime | None:
    """The runtime of OCaml 4.10 or later, if the text holds one."""
    for place in _RAISE_EXN.places(text, 0, len(text)):
        field = int.from_bytes(text[place + 3 : place + 7], "little")
        if field < 4096:
            near = text[max(place - 4, 0) : place + 32]
            return Runtime(place, field, bytes.fromhex(_ENTER) in near)
    return None


def runtime_spans(text: bytes, runtime: Runtime) -> Iterator[RuleSpan]:
    link = 16 if runtime.frame_pointers else 8  # the return address, and rbp if it is pushed
    for stub in (*_LANDINGS, *_ocaml4_stubs(runtime), *_ocaml5_stubs(link)):
        yield from stub.spans(
            text, runtime.raise_exn - RUNTIME_REACH, runtime.raise_exn + RUNTIME_REACH
        )
    yield from _INLINE_RAISE.spans(text, 0, len(text))


def _ocaml4_stubs(runtime: Runtime) -> Iterator[CodePattern]:
    # caml_raise_exn with backtraces on: it pops its return address, and its call overwrites that.
    before_call = f"{_TEST_BACKTRACE_ACTIVE} 75 09 {_LOAD_STACK} {_POP_HANDLER} c3"
    lost = FrameRule(0, kind=RuleKind.SEARCH, details=(-0x29, runtime.backtrace_active + 8))
    yield CodePattern(
        (before_call, None),
        ("49 89 c4 48 89 c7 5e", FrameRule(8)),  # ...; pop %rsi
        ("48 89 e2 49 8b 4e 10 e8", FrameRule(0)),
        (".. .. .. ..", lost),  # looked up only through the return address
        (f"4c 89 e0 {_LOAD_STACK}", FrameRule(16, Register.R14, (0x10,), RuleKind.JUMP)),
    )
    # The same with frame pointers.
    yield CodePattern(
        ("49 89 c4 48 89 c7 55", FrameRule(8)),
        (f"48 89 e5 48 8b 74 24 08 48 8d 54 24 10 49 8b 4e .. {_CALL}", FrameRule(16)),
        (f"4c 89 e0 {_LOAD_STACK}", FrameRule(16)),
    )
    # caml_raise_exception with backtraces on: the CFI misses the push or subtraction that aligns.
    arguments = "49 8b b6 .. .. 00 00 49 8b 96 .. .. 00 00 49 8b 4e .."
    stash = (f"{_CALL} 4c 89 e0 {_LOAD_STACK}", FrameRule(16))
    yield CodePattern((f"49 89 f4 48 89 f7 {arguments} 48 83 ec 08", FrameRule(8)), stash)
    yield CodePattern(
        ("55", FrameRule(8)),
        (f"48 89 e5 49 89 f4 48 89 f7 {arguments}", FrameRule(16, saved=((Register.RBP, -16),))),
        (stash[0], FrameRule(16, saved=((Register.RBP, -16),))),
    )
    # The exception handler of caml_start_program, which lies after its `ret`.
    yield CodePattern(
        ("5d 5b c3", None), ("48 83 c8 02 eb ..", FrameRule(96, saved=_PUSHED_BY_START))
    )


def _ocaml5_stubs(link: int) -> Iterator[CodePattern]:
    # caml_raise_exn with backtraces on moves to the C stack, and keeps the OCaml one in r13.
    # Before 5.2 that is r10, which C does not preserve, so there the walk ends at the C call.
    for keep, register in (("e5", Register.R13), ("e2", Register.R10)):
        for load_pc in ("49 8b ..", "49 8b .. .."):
            arguments = f"48 89 c7 {load_pc} 49 8d .. .. 49 8b 4e .."
            yield CodePattern(
                (
                    "49 c7 86 .. .. 00 00 00 00 00 00",
                    FrameRule(link),
                ),  # movq $0, backtrace_pos(%r14)
                (f"49 89 {keep} 49 89 c4 {_LOAD_STACK}", FrameRule(link)),
                (f"{arguments} {_CALL} 4c 89 e0 {_LOAD_STACK}", FrameRule(link, register)),
            )

    # The exception handler of caml_start_program, and the code that it shares with a return.
    # The C stack pointer is kept on the OCaml stack, 80 bytes below the CFA.
    def in_start_program(base: Register, slot: int) -> FrameRule:
        return FrameRule(80, base, (slot,), saved=_PUSHED_BY_START)

    # The epilogue in between is part of the pattern, since it proves that distance.
    yield CodePattern(
        ("4d 8b 5a 08 4d 89 5e .. 49 83 c2 10", in_start_program(Register.R10, 0)),
        (f"4d 89 7e .. 4d 8b 5e .. 4d 89 13 {_LOAD_STACK}", in_start_program(Register.R10, -16)),
        ("4c 8b 54 24 10 4d 89 56 .. 48 83 c4 18 41 5f 41 5e 41 5d 41 5c 5d 5b c3", None),
        ("48 83 c8 02 49 89 e2 eb ..", in_start_program(Register.RSP, 0)),
    )

    # The same two parts of caml_runstack. A fiber's handler holds its parent at 24, and the parent
    # starts with its stack pointer.
    yield CodePattern(
        ("49 8b 7e .. 4d 8b 53 18", FrameRule(link, Register.R11, (24, 0))),
        ("4d 8b 5a 08 4d 89 56 .. 4d 89 5e .. 4d 8b 2a", FrameRule(link, Register.R10, (0,))),
        (f"49 89 c4 {_LOAD_STACK} {_CALL} 4c 89 ec 4c 89 e0{' 5d' * (link > 8)} ff 23", None),
        ("4c 8d 5c 24 10 49 8b 5b 08 eb ..", FrameRule(link, Register.RSP, (16 + 24, 0))),
    )

    # After these switches, the stack that is entered has a return address where the CFI expects it.
    if link == 8:
        yield CodePattern(("49 8b 22", None), ("4d 8b 62 08 4d 89 66 ..", FrameRule(8)))
        yield CodePattern(("4d 8b 56 .. 49 8b 22", None), ("e9 .. .. .. ..", FrameRule(8)))
    # With frame pointers, caml_perform and caml_resume push rbp before a switch and pop it after.
    yield CodePattern(("49 8b 22", None), ("4d 8b 62 08 4d 89 66 .. 5d", FrameRule(16)))
    # caml_raise_exception pushes rbp too, and the CFI misses that.
    from_c = "48 89 e5 49 89 fe 48 89 f0 4d 8b 7e .. 4d 8b 56 .. 49 8b 22 e9 .. .. .. .."
    yield CodePattern(("55", FrameRule(8)), (from_c, FrameRule(16, saved=((Register.RBP, -16),))))
