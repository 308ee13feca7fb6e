# cython: language_level=3
"""Adds up what instructions do to the stack along one way through the code. See the .pxd."""

import cython
from cython.cimports.libc.stdint import int64_t
from cython.cimports.symbolize.unwind.rows import reset_rule
from cython.cimports.symbolize.unwind.rule import (
    AT_CFA,
    INTERRUPT,
    LOST,
    PLACE_REACH,
    PLACE_TAG,
    Rule,
)
from cython.cimports.symbolize.unwind.x86_64.code_path import CodePath
from cython.cimports.symbolize.x86_64.instruction import Instruction
from cython.cimports.symbolize.x86_64.registers import RBP, RSP

_HIGHEST = cython.declare(int64_t, 1 << 24)

# Instructions number the registers differently from DWARF.
_SP = cython.declare(cython.int, 4)
_BP = cython.declare(cython.int, 5)
_DWARF = cython.declare(cython.p_const_char, b"\0\2\1\3\7\6\4\5\10\11\12\13\14\15\16\17")


def move_stack(
    path: cython.pointer[CodePath], instruction: cython.pointer[cython.const[Instruction]]
) -> cython.void:
    opcode: cython.int = instruction.opcode
    operation: cython.int = instruction.reg & 7
    to_operand: cython.bint = instruction.direct and instruction.base == _SP
    if opcode >> 3 == 0xA or opcode in (0x68, 0x6A, 0x9C) or (opcode == 0xFF and operation == 6):
        path.height -= 8
    elif opcode >> 3 == 0xB:
        _pop(path, _DWARF[instruction.base])
    elif opcode in (0x8F, 0x9D):
        path.height += 8
    elif opcode == 0xC9:
        leave(path)
    elif opcode == 0xF4:  # hlt
        path.stops += 1
    elif opcode in (0x94, 0xBC):  # xchg and mov name their register in the opcode
        path.rsp_unknown |= instruction.base == _SP
    elif not instruction.wide:
        return
    elif opcode in (0x81, 0x83) and to_operand and operation in (0, 5):  # add, sub
        path.height += instruction.immediate if operation == 0 else -instruction.immediate
    elif opcode == 0x89 and instruction.direct:
        _copy(path, instruction.reg, instruction.base, 0)
    elif (opcode == 0x8B and instruction.direct) or (opcode == 0x8D and not instruction.indexed):
        _copy(path, instruction.base, instruction.reg, instruction.displacement)
    elif opcode in (0x81, 0x83, 0x01, 0x09, 0x21, 0x29, 0x31, 0xC7):
        path.rsp_unknown |= to_operand and not (opcode in (0x81, 0x83) and operation == 7)  # cmp
    elif opcode in (0x03, 0x23, 0x2B, 0x8B, 0x8D, 0x87) or opcode >> 4 == 0xF4:
        path.rsp_unknown |= instruction.reg == _SP or (opcode == 0x87 and to_operand)


def note_call(path: cython.pointer[CodePath]) -> cython.void:
    path.stops += 1
    if not path.rsp_unknown and (not path.called or path.height >= path.call_height):
        path.called = True
        path.call_height = path.height
        path.call_end = path.pc


def leave(path: cython.pointer[CodePath]) -> cython.void:
    _unwind_to_frame(path, 0)
    _pop(path, RBP)


def make_rule(
    path: cython.pointer[CodePath], kind: cython.int, rule: cython.pointer[Rule]
) -> cython.bint:
    """The rule for a path whose rsp now points at the caller's rip."""
    if path.rsp_unknown or not path.peak <= path.height < _HIGHEST or path.first > _HIGHEST:
        return False
    reset_rule(rule, kind, path.height + 8)
    rule.base = path.base
    rule.loads = path.loads
    rule.first = path.first
    rule.changed = path.popped | path.lost
    number: cython.int
    for number in range(16):
        offset: int64_t = path.slots[number] - rule.offset
        usable: cython.bint = offset >= -PLACE_REACH and not offset & PLACE_TAG
        rule.places[number] = offset | AT_CFA if usable and path.popped >> number & 1 else LOST
    if kind == INTERRUPT:  # the CPU pushed ss, rsp, rflags, cs and rip
        rule.changed |= 1 << RSP
        rule.places[RSP] = 16 | AT_CFA
    return True


@cython.cfunc
@cython.exceptval(check=False)
def _copy(
    path: cython.pointer[CodePath], source: cython.int, target: cython.int, displacement: int64_t
) -> cython.void:
    if target == _BP and source == _SP and not path.rsp_unknown:
        path.framed = True
        path.frame = path.height + displacement
    elif target == _SP and source == _SP:
        path.height += displacement
    elif target == _SP and source == _BP:
        _unwind_to_frame(path, displacement)
    elif target == _SP:
        path.rsp_unknown = True


@cython.cfunc
@cython.exceptval(check=False)
def _unwind_to_frame(path: cython.pointer[CodePath], displacement: int64_t) -> cython.void:
    """rsp = rbp + displacement."""
    if path.framed:
        path.height = path.frame + displacement
        path.rsp_unknown = False
    else:
        path.rsp_unknown = path.popped >> RBP & 1  # then rbp is no longer the sampled value
        _rebase(path, displacement)
        path.base = RBP
        path.loads = path.first = 0


@cython.cfunc
@cython.exceptval(check=False)
def _rebase(path: cython.pointer[CodePath], height: int64_t) -> cython.void:
    """Heights get a new origin, so the earlier ones say nothing any more."""
    path.height = path.peak = height
    path.lost |= path.popped
    path.popped = 0
    path.called = path.framed = False


@cython.cfunc
@cython.exceptval(check=False)
def _pop(path: cython.pointer[CodePath], number: cython.int) -> cython.void:
    sampled: cython.bint = path.height >= path.peak and not path.rsp_unknown
    if number == RSP:  # Mini-OS leaves its interrupt stack this way
        path.rsp_unknown = not sampled or path.loads
        path.loads = 1
        path.first = path.height
        _rebase(path, 0)
        return
    if sampled:
        path.popped |= 1 << number
        path.slots[number] = path.height
        path.peak = path.height + 8
    path.framed &= number != RBP
    path.height += 8
