"""Reads the code of a frame, which tells what the frame is even where it has no name."""

import re
from collections.abc import Iterator

from symbolize.image import Image
from symbolize.x86_64.listing import NO_BASE, Operation, listing

_MAX_FUNCTION_SIZE = 1 << 16
_MAX_STRING = 200
_LEA, _MOVE_IMMEDIATE, _CALL = 0x8D, 0xB8, 0xE8
_JUMPS = {0xE9, 0xEB, *range(0x70, 0x80), *range(0x0F80, 0x0F90)}
# How instructions number the registers of the first three arguments: rdi, rsi and rdx.
_ARGUMENTS = (7, 6, 2)
# Solo5's stub for a trap: mov $number, %rdi; mov %rsp, %rsi; add $72, %rsi; call
_TRAP_STUB = re.compile(rb"\x48\xc7\xc7(.)\0\0\0\x48\x89\xe6\x48\x83\xc6\x48\xe8....", re.S)
_TRAP_STUB_SIZE = 19
_TRAPS = {
    0: "a division error",
    3: "a breakpoint",
    6: "an invalid instruction",
    8: "a double fault",
    12: "a stack fault",
    13: "a general protection fault",
    14: "a page fault",
}


def trap_at(image: Image, address: int) -> str | None:
    """In words, if this frame is the stub through which the CPU reported a trap."""
    stub = _TRAP_STUB.fullmatch(image.read(address + 1 - _TRAP_STUB_SIZE, _TRAP_STUB_SIZE))
    return _TRAPS.get(stub[1][0], f"trap {stub[1][0]}") if stub else None


def strings_used(image: Image, address: int) -> set[str]:
    """The constant strings that the function around an address passes to others."""
    return {text for _, _, text in _string_loads(image, _function(image, address))}


def string_arguments(image: Image, address: int) -> list[str | None]:
    """The first three arguments of a frame's call, where they are constant strings."""
    code = _function(image, address)
    # What was loaded before the last call or jump, or before another path joins, may not hold.
    starts = [each.end for each in code if each.opcode == _CALL or each.opcode in _JUMPS]
    starts += [each.end + each.immediate for each in code if each.opcode in _JUMPS]
    start = max((start for start in starts if start <= address), default=0)
    loads = _string_loads(image, code)
    loaded = {register: text for at, register, text in loads if start <= at <= address}
    return [loaded.get(register) for register in _ARGUMENTS]


def _function(image: Image, address: int) -> list[Operation]:
    start, end = image.bounds.around(address) or (0, 0)
    return listing(image.read(start, min(end - start, _MAX_FUNCTION_SIZE)), start)


def _string_loads(image: Image, code: list[Operation]) -> Iterator[tuple[int, int, str]]:
    """The instruction's address, the register and the string."""
    for each in code:
        if each.opcode == _LEA and each.base == NO_BASE:
            register, target = each.reg, each.displacement
        elif each.opcode - _MOVE_IMMEDIATE in _ARGUMENTS:
            register, target = each.opcode - _MOVE_IMMEDIATE, each.immediate
        else:
            continue
        segment = image.segment_at(target)
        text, ended, _ = image.read(target, _MAX_STRING).partition(b"\0")
        # An image that was rebuilt from memory has the guest's own data in its last segment.
        if ended and text.isascii() and not (segment and segment.writable):
            yield each.address, register, text.decode()
