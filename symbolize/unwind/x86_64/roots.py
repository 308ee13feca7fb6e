"""Where stacks begin, in boot code and thread starters whose CFI is missing or does not say so."""

from collections.abc import Iterator

from symbolize.unwind.frame_rule import FrameRule, RuleKind, RuleSpan
from symbolize.unwind.patterns import CodePattern
from symbolize.x86_64.instruction import split

ROOT = FrameRule(kind=RuleKind.ROOT)
_BOOT_CODE = 512  # bytes

_THREAD_STARTS = (
    # Solo5's _newstack: mov %rdi, %rsp; mov %rdx, %rdi; push $0; push $0; call *%rsi
    CodePattern(("48 89 fc 48 89 d7 6a 00 6a 00 ff d6", ROOT)),
    # Solo5's _start64: mov -8(%rsp), %rdi; push $0; push $0; call _start
    CodePattern(("48 8b 7c 24 f8 6a 00 6a 00 e8 .. .. .. ..", ROOT)),
    # thread_starter of Mini-OS and early Unikraft: push $0; xor %rbp, %rbp; call *%rbx
    CodePattern(("6a 00 48 31 ed ff d3", ROOT)),
    CodePattern(("6a 00 31 ed ff d3", ROOT)),
    CodePattern(("6a 00 48 31 ed ff d3", None), ("e8 .. .. .. ..", ROOT)),  # call exit_thread
)
# These may have CFI, which then takes them for functions that were called.
_LINUX_THREAD_STARTS = (
    # musl's __clone: xor %ebp, %ebp; pop %rdi; call *%r9
    CodePattern(("0f 05 85 c0 75 .. 31 ed 5f", None), ("41 ff d1", ROOT)),
    # Go's runtime.clone: call *%r12; mov $111, %edi; mov $SYS_exit, %eax
    CodePattern(("41 ff d4", ROOT), ("bf 6f 00 00 00 b8 3c 00 00 00 0f 05", None)),
    # Go's runtime.goexit, between int3s: nop; call; nop. A goroutine returns to the call.
    CodePattern(
        ("cc", None), ("90", FrameRule(kind=RuleKind.ORIGIN)), ("e8 .. .. .. .. 90 cc", None)
    ),
)
# Unikraft's _ctx_x86_clearregs, which zeroes rdi, rsi, rdx, rcx and rax for a new thread.
_UNIKRAFT_THREADS = CodePattern(("48 31 ff 48 31 f6 48 31 d2 48 31 c9 48 31 c0", None))

_CALL, _GROUP_5, _INDIRECT_CALL, _INDIRECT_JUMP = 0xE8, 0xFF, 2, 4
# ret, jmp, hlt, int3 and ud2 end a function; nop, endbr64 and push %rbp pad or start the next one.
_LEAVES = {0xC3, 0xCB, 0xE9, 0xEB, 0xF4, 0xCC, 0x0F0B}
_NEXT_FUNCTION = {0x90, 0x0F1F, 0x0F1E, 0x55}


def thread_start_spans(text: bytes, gaps: list[tuple[int, int]]) -> Iterator[RuleSpan]:
    """`gaps` are the stretches of text without CFI."""
    for pattern in _THREAD_STARTS:
        for start, end in gaps:
            yield from pattern.spans(text, start, end)


def linux_thread_start_spans(text: bytes) -> Iterator[RuleSpan]:
    for pattern in _LINUX_THREAD_STARTS:
        yield from pattern.spans(text, 0, len(text))


def boot_spans(text: bytes, entry: int) -> Iterator[RuleSpan]:
    """Nothing calls the entry point, so the calls on the straight line from it are roots."""
    called = False
    for start, end, opcode, operation in split(text[entry : entry + _BOOT_CODE]):
        indirect = operation if opcode == _GROUP_5 else None
        if opcode in _LEAVES or indirect == _INDIRECT_JUMP or (called and opcode in _NEXT_FUNCTION):
            return
        called = opcode == _CALL or indirect == _INDIRECT_CALL
        if called:
            yield RuleSpan(entry + start, entry + end, ROOT)


def threads_return_to_zero(text: bytes, gaps: list[tuple[int, int]]) -> bool:
    """Unikraft enters a thread's function with 0 as its return address.

    Elsewhere a 0 is far more likely to be a stray word, and must not pass for a complete stack.
    """
    return any(True for start, end in gaps for _ in _UNIKRAFT_THREADS.places(text, start, end))
