# cython: language_level=3
"""Splits an x86-64 instruction into its fields (Intel SDM, volume 2, chapter 2 and appendix A)."""

import cython
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.symbolize.x86_64.instruction import Instruction

# What follows each opcode, sixteen opcodes to a group:
#   .  nothing         b  1 byte      w  2 bytes       z  2 or 4 bytes     v  2, 4 or 8 bytes
#   m  ModRM           B  m and b     Z  m and z       g  m, and for `test` b or z
#   o  an address      p  a prefix    e  an escape     x  invalid
_ONE_BYTE = cython.declare(
    cython.p_const_char,
    b"mmmmbzxxmmmmbzxe" b"mmmmbzxxmmmmbzxx" b"mmmmbzpxmmmmbzpx" b"mmmmbzpxmmmmbzpx"
    b"pppppppppppppppp" b"................" b"xxemppppzZbB...." b"bbbbbbbbbbbbbbbb"
    b"BZxBmmmmmmmmmmmm" b"..........x....." b"oooo....bz......" b"bbbbbbbbvvvvvvvv"
    b"BBw.eeBZx.w..bx." b"mmmmxxx.mmmmmmmm" b"bbbbbbbbzzxb...." b"p.pp..gg......mm",
)  # fmt: skip
_TWO_BYTE = cython.declare(
    cython.p_const_char,
    b"mmmmx.....x.xm.x" b"mmmmmmmmmmmmmmmm" b"mmmmxxxxmmmmmmmm" b"........exexxxxx"
    b"mmmmmmmmmmmmmmmm" b"mmmmmmmmmmmmmmmm" b"mmmmmmmmmmmmmmmm" b"BBBBmmm.mmxxmmmm"
    b"zzzzzzzzzzzzzzzz" b"mmmmmmmmmmmmmmmm" b"...mBmxx...mBmmm" b"mmmmmmmmmmBmmmmm"
    b"mmBmBBBm........" b"mmmmmmmmmmmmmmmm" b"mmmmmmmmmmmmmmmm" b"mmmmmmmmmmmmmmmm",
)  # fmt: skip
_LONGEST = cython.declare(cython.int, 15)
_LONGEST_CALL = cython.declare(uint64_t, 7)  # without its prefixes


def decode(code: cython.p_const_uchar, instruction: cython.pointer[Instruction]) -> cython.bint:
    """False for an invalid instruction. 32 bytes must be readable at `code`."""
    memset(instruction, 0, cython.sizeof(Instruction))
    rex: cython.int = 0
    narrow: cython.bint = False
    while _ONE_BYTE[code[instruction.length]] == ord("p") and instruction.length < _LONGEST:
        prefix: cython.int = _take(code, instruction, 1) & 0xFF
        rex = prefix if prefix >> 4 == 4 else 0
        narrow |= prefix == 0x66
    instruction.wide = rex & 8 != 0
    shape: cython.char = _read_opcode(code, instruction)
    instruction.base = instruction.opcode & 7 | (rex & 1) << 3
    if shape in b"mBZg":
        _read_operand(code, instruction, rex)
    if shape == ord("g") and instruction.reg & 7 < 2:
        shape = ord("z") if instruction.opcode & 1 else ord("b")
    size: cython.int = 0
    if shape in b"bB":
        size = 1
    elif shape == ord("o") or (shape == ord("v") and instruction.wide):
        size = 8
    elif shape in b"zZvw":
        size = 2 if shape == ord("w") or (narrow and not instruction.wide) else 4
    instruction.immediate = _take(code, instruction, size)
    return shape not in b"xpe" and instruction.length <= _LONGEST


def ends_with_call(end: cython.p_const_uchar, available: uint64_t) -> cython.bint:
    """Whether a call may end at `end`, before which `available` bytes can be read."""
    if available >= 5 and end[-5] == 0xE8:
        return True
    if available >= 2 and end[-2] == 0x0F and end[-1] == 0x05:  # syscall
        return True
    instruction = cython.declare(Instruction)
    code = cython.declare(cython.uchar[32])
    longest: cython.int = min(available, _LONGEST_CALL)
    length: cython.int
    for length in range(2, longest + 1):
        if end[-length] == 0xFF and end[1 - length] >> 3 & 7 == 2:
            memset(code, 0, 32)
            memcpy(code, end - length, length)
            if decode(code, cython.address(instruction)) and instruction.length == length:
                return True
    return False


def split(code: bytes) -> list[tuple[int, int, int, int]]:
    """The start, end, opcode and ModRM operation of each instruction, up to an invalid one."""
    padded: bytes = code + bytes(32)
    data: cython.p_const_uchar = padded
    instruction = cython.declare(Instruction)
    found = []
    start: cython.Py_ssize_t = 0
    while decode(data + start, cython.address(instruction)):
        end: cython.Py_ssize_t = start + instruction.length
        if end > len(code):
            break
        found.append((start, end, instruction.opcode, instruction.reg & 7))
        start = end
    return found


@cython.cfunc
@cython.exceptval(check=False)
def _take(
    code: cython.p_const_uchar, instruction: cython.pointer[Instruction], size: cython.int
) -> int64_t:
    """The signed number in the next bytes."""
    if not size:
        return 0
    code += instruction.length
    instruction.length += size
    value: int64_t = cython.cast(cython.schar, code[size - 1])
    while size > 1:
        size -= 1
        value = value * 256 + code[size - 1]
    return value


@cython.cfunc
@cython.exceptval(check=False)
def _read_opcode(
    code: cython.p_const_uchar, instruction: cython.pointer[Instruction]
) -> cython.char:
    """Gives the letter that says what follows."""
    first: cython.int = _take(code, instruction, 1) & 0xFF
    if _ONE_BYTE[first] != ord("e"):
        instruction.opcode = first
        return _ONE_BYTE[first]
    second: cython.int = _take(code, instruction, 1) & 0xFF
    if first == 0x0F and _TWO_BYTE[second] != ord("e"):
        instruction.opcode = 0x0F00 | second
        return _TWO_BYTE[second]
    opcode_map: cython.int = 1
    if first == 0x0F:
        opcode_map = 2 if second == 0x38 else 3
    elif first != 0xC5:  # three-byte VEX, or EVEX
        opcode_map = second & 7
        instruction.length += 1 if first == 0xC4 else 2
    last: cython.int = _take(code, instruction, 1) & 0xFF
    if opcode_map == 1:
        return _TWO_BYTE[last] if _TWO_BYTE[last] in b".B" else ord("m")
    return ord("B") if opcode_map == 3 else ord("m")


@cython.cfunc
@cython.exceptval(check=False)
def _read_operand(
    code: cython.p_const_uchar, instruction: cython.pointer[Instruction], rex: cython.int
) -> cython.void:
    modrm: cython.int = _take(code, instruction, 1) & 0xFF
    mode: cython.int = modrm >> 6
    base: cython.int = modrm & 7
    instruction.reg = modrm >> 3 & 7 | (rex & 4) << 1
    instruction.direct = mode == 3
    if base == 4 and mode != 3:
        sib: cython.int = _take(code, instruction, 1) & 0xFF
        instruction.indexed = sib >> 3 & 7 != 4 or rex & 2 != 0
        base = sib & 7
    instruction.base = base | (rex & 1) << 3
    if mode == 0 and base == 5:
        instruction.base = -2 if modrm & 7 == 5 else -1
        instruction.displacement = _take(code, instruction, 4)
    elif mode in (1, 2):
        instruction.displacement = _take(code, instruction, 1 if mode == 1 else 4)
