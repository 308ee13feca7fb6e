# cython: language_level=3, boundscheck=False, wraparound=False
# mypy: disable-error-code="attr-defined, has-type"
"""Gives the walker its rule for an address in the x86-64 kernel. This runs during a pause.

The kernel's own ORC table is a copy. A module's is read in place, so it is never out of date.
"""

import cython
from cython.cimports.libc.stdint import int32_t, uint64_t
from cython.cimports.libc.string import memcmp, memcpy, memset
from cython.cimports.symbolize.linux.orc import VERDICTS, Entry, Verdict
from cython.cimports.symbolize.linux.trees import peek32
from cython.cimports.symbolize.sorted_words import last_up_to
from cython.cimports.symbolize.unwind.memory import copy_out, peek
from cython.cimports.symbolize.unwind.rows import reset_rule
from cython.cimports.symbolize.unwind.rule import (
    AT_ANCHOR,
    AT_CFA,
    CALL,
    IMPLAUSIBLE,
    INTERRUPT,
    LOST,
    NONE,
    ORIGIN,
    ROOT,
    UNSUPPORTED,
    Rule,
)
from cython.cimports.symbolize.x86_64.instruction import ends_with_call
from cython.cimports.symbolize.x86_64.registers import CALLEE_SAVED, RBP, RIP, RSP

from symbolize.linux.addresses import KERNEL
from symbolize.linux.code import ENTRY_SIZE, KernelCode, OrcFormat, Place
from symbolize.linux.trees import Trees
from symbolize.unwind.memory import Memory
from symbolize.unwind.x86_64.lookahead import Lookahead

_ABSENT = cython.declare(cython.int, OrcFormat.ABSENT)
_OLD = cython.declare(cython.int, OrcFormat.OLD)
_OUTSIDE = cython.declare(cython.int, Place.OUTSIDE)
_START = cython.declare(cython.int, Place.START)
_BOOT = cython.declare(cython.int, Place.BOOT)
_ENTRY = cython.declare(cython.int, Place.ENTRY)
_SYSTEM_CALL = cython.declare(cython.int, Place.SYSTEM_CALL)
_THUNK = cython.declare(cython.int, Place.THUNK)
_WRITTEN_BY_XEN = cython.declare(cython.int, Place.WRITTEN_BY_XEN)
_ENTRY_SIZE = cython.declare(cython.int, ENTRY_SIZE)

# An entry's types, by their new numbers.
_UNDEFINED = cython.declare(cython.int, 0)
_END_OF_STACK = cython.declare(cython.int, 1)
_CALL = cython.declare(cython.int, 2)
_ALL_REGISTERS = cython.declare(cython.int, 3)
_INTERRUPT_FRAME = cython.declare(cython.int, 4)
_OLD_END_BITS = cython.declare(cython.int, 0b1100)  # Linux 6.3 moved the bit up by one.

# ORC's numbers for what an address is based on, and DWARF's for the register of each.
_CFA = cython.declare(cython.int, 1)
_BP = cython.declare(cython.int, 4)
_BP_INDIRECT = cython.declare(cython.int, 8)
_SP_INDIRECT = cython.declare(cython.int, 9)
_LAST_BASE = cython.declare(cython.int, 10)
_REGISTERS = cython.declare(cython.int[11], [0, 0, 1, 5, 6, 7, 10, 13, 6, 7, 0])
# The word of `struct pt_regs` that holds each register, which ptrace's ABI has fixed.
_SAVED_AT = cython.declare(
    cython.int[17], [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16]
)

_KERNEL = cython.declare(uint64_t, KERNEL)
_RESERVED_FLAGS = cython.declare(uint64_t, 0xFFFF_FFFF_FFC0_8028)
_USUAL_FLAGS = cython.declare(uint64_t, 0x202)  # The CPU sets the low one, and `execve` the other.

_THUNK_SIZE = cython.declare(uint64_t, 32)
_PROLOGUE = cython.declare(cython.p_const_char, b"\x55\x48\x89\xe5")  # push %rbp; mov %rsp, %rbp
_GOLDEN_RATIO = cython.declare(uint64_t, 0x9E3779B97F4A7C15)


class KernelRules:
    def __init__(self, code: KernelCode, trees: Trees) -> None:
        self.trees = trees
        self.lookahead = Lookahead()
        self.format, self.addresses_at, self.addresses, self.entries = code.orc
        self.starts, self.places, self.first_return = code.starts, code.places, code.first_return

    def find(
        self, memory: Memory, pc: uint64_t, exact: cython.bint, sp: uint64_t
    ) -> cython.pointer[cython.const[Rule]]:
        """As `RuleFinder.find`, for a frame with this rsp."""
        rule: cython.pointer[Rule] = cython.address(self.rule)
        found = cython.declare(Verdict)
        known: cython.pointer[Verdict] = self.verdicts + (pc * _GOLDEN_RATIO >> 32) % VERDICTS
        has_entry: cython.bint = self.format != _ABSENT
        if not exact and known.pc == pc:
            found = known[0]
        else:
            address: uint64_t = pc if exact else pc - 1
            found.pc, found.place = pc, self._place(address)
            if not (exact or found.place in (_START, _BOOT) or _follows_call(memory, pc)):
                reset_rule(rule, ORIGIN if pc == self.first_return else IMPLAUSIBLE, 0)
                return rule
            if found.place == _OUTSIDE:
                has_entry &= self._look_up_in_module(memory, address, cython.address(found.entry))
            else:
                self._look_up(address, cython.address(found.entry))
                if not exact:
                    known[0] = found
        if has_entry and found.place != _THUNK and found.place != _WRITTEN_BY_XEN:
            self._from_entry(cython.address(found.entry), found.place)
        else:
            self._without_entry(memory, pc, exact, found.place)
        if rule.kind == INTERRUPT and rule.base == RSP and not rule.loads:
            if _is_interrupt_frame(memory, sp + rule.offset + rule.places[RIP]):
                return rule
            # A kernel thread starts with zeros there. And ORC is wrong from where `error_entry`
            # has saved the registers until it has returned.
            reset_rule(rule, ROOT if found.place == _START else NONE, 0)
        if rule.kind in (NONE, ROOT) and found.place in (_ENTRY, _SYSTEM_CALL) and sp >= _KERNEL:
            _find_interrupt_frame(memory, sp, rule)
        return rule

    def _place(self, address: uint64_t) -> cython.int:
        return self.places[last_up_to(cython.address(self.starts[0]), len(self.starts), address)]

    def _look_up(self, address: uint64_t, entry: cython.pointer[Entry]) -> cython.void:
        offsets = cython.cast(cython.pointer[int32_t], cython.cast(cython.p_char, self.addresses))
        low: uint64_t = 0
        high: uint64_t = len(self.addresses) >> 2
        while low < high:
            middle: uint64_t = (low + high) >> 1
            if self.addresses_at + 4 * middle + offsets[middle] <= address:
                low = middle + 1
            else:
                high = middle
        memset(entry, 0, _ENTRY_SIZE)
        if low:
            entries = cython.cast(cython.p_char, self.entries)
            memcpy(entry, entries + (low - 1) * _ENTRY_SIZE, _ENTRY_SIZE)

    def _look_up_in_module(
        self, memory: Memory, address: uint64_t, entry: cython.pointer[Entry]
    ) -> cython.bint:
        """False if no module is there."""
        region: uint64_t = self.trees.module_region(memory, address)
        if not region:
            return False
        module: uint64_t = peek(memory, region + self.trees.at.region_module)
        offsets: uint64_t = peek(memory, module + self.trees.at.module_orc_addresses)
        low: uint64_t = 0
        high: uint64_t = peek32(memory, module + self.trees.at.module_orc_count)
        offset: int32_t = 0
        memset(entry, 0, _ENTRY_SIZE)
        while low < high:
            middle: uint64_t = (low + high) >> 1
            if not copy_out(memory, offsets + 4 * middle, cython.address(offset), 4):
                return True
            if offsets + 4 * middle + offset <= address:
                low = middle + 1
            else:
                high = middle
        if low and self.trees.at.has_module_orc:
            entries: uint64_t = peek(memory, module + self.trees.at.module_orc_entries)
            copy_out(memory, entries + (low - 1) * _ENTRY_SIZE, entry, _ENTRY_SIZE)
        return True

    def _from_entry(
        self, entry: cython.pointer[cython.const[Entry]], place: cython.int
    ) -> cython.void:
        rule: cython.pointer[Rule] = cython.address(self.rule)
        base: cython.int = entry.registers & 15
        kind: cython.int = entry.bits & 7
        if self.format == _OLD:
            # This format also calls it the end of the stack where it merely has no rule.
            is_end: cython.bint = entry.bits & _OLD_END_BITS and _START <= place <= _SYSTEM_CALL
            kind = _CALL + (entry.bits & 3) if base else _END_OF_STACK if is_end else _UNDEFINED
        if kind < _CALL:
            reset_rule(rule, ROOT if kind == _END_OF_STACK else NONE, 0)
        elif kind > _INTERRUPT_FRAME or not _CFA < base <= _LAST_BASE:
            reset_rule(rule, UNSUPPORTED, 0)
        else:
            _start_rule(rule, kind, _REGISTERS[base], entry.sp_offset)
            rule.loads = base in (_BP_INDIRECT, _SP_INDIRECT)
            if base == _BP_INDIRECT:
                rule.first, rule.offset = entry.sp_offset, 0
            if entry.registers >> 4:
                _restore_rbp(rule, entry.registers >> 4, entry.bp_offset)

    def _without_entry(
        self, memory: Memory, pc: uint64_t, exact: cython.bint, place: cython.int
    ) -> cython.void:
        """Generated code has frame pointers, and so has a kernel without ORC."""
        rule: cython.pointer[Rule] = cython.address(self.rule)
        has_frames: cython.bint = self.format == _ABSENT or self.trees.at.has_modules
        if place == _THUNK:
            first: cython.uchar = peek(memory, pc - pc % _THUNK_SIZE)
            _start_rule(rule, _CALL, RSP, 16 if pc % _THUNK_SIZE and first == 0xE8 else 8)
        elif place == _START:
            reset_rule(rule, ROOT, 0)
        elif place == _SYSTEM_CALL and not exact:
            _start_rule(rule, _ALL_REGISTERS, RSP, 0)
        elif place == _ENTRY and not exact:
            # An interrupt sets rbp to one past the saved registers. Any other rbp is aligned, so
            # the walker then refuses to read.
            _start_rule(rule, _ALL_REGISTERS, RBP, -1)
        elif place in (_ENTRY, _SYSTEM_CALL):
            reset_rule(rule, NONE, 0)
        elif (
            has_frames
            and place != _WRITTEN_BY_XEN
            and (not exact or (self.format != _ABSENT and self._is_in_frame(memory, pc)))
        ):
            _start_rule(rule, _CALL, RBP, 16)
            _restore_rbp(rule, _CFA, -16)
        else:
            self.lookahead.infer(memory, pc, exact, rule)

    def _is_in_frame(self, memory: Memory, pc: uint64_t) -> cython.bint:
        """For BPF's code, which begins with its prologue and returns straight after a `leave`."""
        code = cython.declare(cython.uchar[32])
        if not copy_out(memory, pc - 1, code, 32) or code[0] == 0xC9:
            return False
        start: cython.int = 0
        while start < 28 and memcmp(code + start, _PROLOGUE, 4):
            start += 1
        return start == 28


@cython.cfunc
@cython.exceptval(check=False)
def _follows_call(memory: Memory, pc: uint64_t) -> cython.bint:
    code = cython.declare(cython.uchar[8])
    return copy_out(memory, pc - 8, code, 8) and ends_with_call(code + 8, 8)


@cython.cfunc
@cython.exceptval(check=False)
def _is_interrupt_frame(memory: Memory, address: uint64_t) -> cython.bint:
    """Whether rip, cs and rflags may begin here."""
    segment: cython.ushort = peek(memory, address + 8)
    flags: uint64_t = peek(memory, address + 16)
    # Those of the kernel, of a 64-bit and of a 32-bit program: Linux's own, and then Xen's.
    is_code: cython.bint = segment in (0x10, 0x33, 0x23, 0xE030, 0xE033, 0xE023)
    return is_code and not flags & _RESERVED_FLAGS and flags & _USUAL_FLAGS != 0


@cython.cfunc
@cython.exceptval(check=False)
def _find_interrupt_frame(memory: Memory, sp: uint64_t, rule: cython.pointer[Rule]) -> cython.void:
    """On the way in and out, it lies under a few words or under all the registers."""
    offset: cython.int
    for offset in range(0, 40, 8):
        if _is_interrupt_frame(memory, sp + offset):
            _start_rule(rule, _INTERRUPT_FRAME, RSP, offset)
            return
    if _is_interrupt_frame(memory, sp + 8 * _SAVED_AT[RIP]):
        _start_rule(rule, _ALL_REGISTERS, RSP, 0)


@cython.cfunc
@cython.exceptval(check=False)
def _start_rule(
    rule: cython.pointer[Rule], kind: cython.int, base: cython.int, offset: cython.int
) -> cython.void:
    number: cython.int
    reset_rule(rule, CALL if kind == _CALL else INTERRUPT, offset)
    rule.base = base
    if kind == _CALL:  # ORC does not say where the other registers are saved.
        rule.changed = CALLEE_SAVED & ~(1 << RSP | 1 << RBP)
        for number in range(RIP):
            rule.places[number] = LOST
    elif kind == _ALL_REGISTERS:
        rule.changed = (1 << RIP) - 1
        for number in range(RIP + 1):
            rule.places[number] = 8 * _SAVED_AT[number] | AT_CFA
    else:
        rule.changed = 1 << RSP
        rule.places[RIP], rule.places[RSP] = AT_CFA, 24 | AT_CFA


@cython.cfunc
@cython.exceptval(check=False)
def _restore_rbp(rule: cython.pointer[Rule], base: cython.int, offset: cython.int) -> cython.void:
    rule.changed |= 1 << RBP
    rule.places[RBP] = LOST
    if base == _CFA and not offset & 7:
        rule.places[RBP] = offset | AT_CFA
    elif base == _BP and not offset & 7:
        rule.anchor, rule.places[RBP] = RBP, offset | AT_ANCHOR
