# cython: language_level=3
"""Separates what a function's instructions do from the addresses that they name."""

import cython
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.symbolize.x86_64.instruction import Instruction, decode

_PADDING = bytes(32)  # which `decode` may read
_FNV_PRIME = cython.declare(uint64_t, 0x100000001B3)


def references(code: bytes, start: uint64_t, image: range) -> tuple[list[int], list[int]]:
    """The addresses that this function calls or jumps out to, and those that it loads, in order.

    A number counts as an address if it lies in `image`.
    """
    called: list[int] = []
    loaded: list[int] = []
    _read(code, start, image.start, image.stop - 1, called, loaded)
    return called, loaded


def shape(code: bytes, start: uint64_t, image: range) -> int:
    """A hash of all but those addresses, which stays the same when the function is moved."""
    return _read(code, start, image.start, image.stop - 1, [], [])


@cython.cfunc
def _read(
    code: bytes,
    start: uint64_t,
    low: uint64_t,
    high: uint64_t,
    called: list[int],
    loaded: list[int],
) -> uint64_t:
    padded: bytes = code + _PADDING
    data: cython.p_const_uchar = padded
    size: uint64_t = len(code)
    at: uint64_t = 0
    digest: uint64_t = 0
    one = cython.declare(Instruction)
    while at < size and decode(data + at, cython.address(one)):
        at += one.length
        opcode: cython.int = one.opcode
        if opcode in (0xE8, 0xE9, 0xEB) or opcode >> 4 in (0x7, 0xF8):
            if opcode == 0xE8 or cython.cast(uint64_t, at + one.immediate) >= size:
                called.append(start + at + one.immediate)
            # An assembler picks the short or the long form by the distance.
            opcode = 0xE9 if opcode == 0xEB else 0x70 | opcode & 15 if opcode > 0xFF else opcode
            one.immediate = one.base = 0
        elif one.base == -2:
            loaded.append(start + at + one.displacement)
            one.displacement = 0
        elif _within(one.immediate, low, high) and (opcode >> 3 == 0x17 or opcode in (0x68, 0xC7)):
            loaded.append(one.immediate)
            one.immediate = 0
        elif one.base == -1 and _within(one.displacement, low, high):
            loaded.append(one.displacement)
            one.displacement = 0
        digest = _mix(digest, opcode << 16 | one.reg << 8 | one.base & 0xFF)
        digest = _mix(_mix(digest, one.displacement), one.immediate)
    return digest


@cython.cfunc
@cython.exceptval(check=False)
def _within(number: uint64_t, low: uint64_t, high: uint64_t) -> cython.bint:
    return low <= number <= high


@cython.cfunc
@cython.exceptval(check=False)
def _mix(digest: uint64_t, number: int64_t) -> uint64_t:
    digest = (digest ^ number) * _FNV_PRIME
    return digest ^ digest >> 32
