# cython: language_level=3
# mypy: disable-error-code="attr-defined, has-type"
"""Turns registers and memory into a stack. This runs while the guest is paused.

Frames are lookup addresses, leaf first: the exact pc of the leaf and of an interrupted frame, and
the return address minus one of a caller. The stack pointer may go down as well as up, since fibers
and interrupts switch stacks.
"""

from collections.abc import Sequence

import cython
from cython.cimports.libc.stdint import uint32_t, uint64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.symbolize.unwind.rule import (
    AT_ANCHOR,
    AT_CFA,
    CALL,
    GUESS,
    IMPLAUSIBLE,
    IN_REGISTER,
    INTERRUPT,
    JUMP,
    LOST,
    NONE,
    ORIGIN,
    PLACE_TAG,
    PLT,
    ROOT,
    SEARCH,
    UNSUPPORTED,
    LoadedTable,
    Rule,
)
from cython.cimports.symbolize.unwind.walker import lowest_bit
from cython.cimports.symbolize.x86_64.registers import CALLEE_SAVED, REGISTERS, RIP, RSP

from symbolize.unwind.end import End
from symbolize.unwind.finder import RuleFinder
from symbolize.unwind.memory import Memory
from symbolize.unwind.search import Search
from symbolize.unwind.table import UnwindTable

MAX_DEPTH = 4096

_AT_ROOT = cython.declare(cython.int, End.ROOT)
_NO_RULE = cython.declare(cython.int, End.NO_RULE)
_UNREADABLE = cython.declare(cython.int, End.UNREADABLE)
_BAD_RETURN = cython.declare(cython.int, End.BAD_RETURN)
_TOO_DEEP = cython.declare(cython.int, End.TOO_DEEP)
_NO_PROGRESS = cython.declare(cython.int, End.NO_PROGRESS)
_UNSUPPORTED_RULE = cython.declare(cython.int, End.UNSUPPORTED_RULE)
_LEAF_ONLY = cython.declare(cython.int, End.LEAF_ONLY)

_MAX_SEARCHES = cython.declare(cython.int, 32)  # for links between stacks, in one walk
_LARGEST_GUESS = cython.declare(uint64_t, 16 << 10)  # bytes
_CALL_REACH = cython.declare(uint64_t, 1 << 31)  # a JIT keeps its code this close together


class Walker:
    """`tables` pairs each table with its load bias.

    With `generated_code`, a return address outside all of them is read to see if it is code. That
    suits a process with a JIT, but would have a Xen target map whatever a stray word points to.
    """

    def __init__(
        self, tables: Sequence[tuple[UnwindTable, int]] = (), generated_code: bool = False
    ) -> None:
        self.generated_code = generated_code
        self.set_tables(tables)

    def set_tables(self, tables: Sequence[tuple[UnwindTable, int]]) -> None:
        self.finder = RuleFinder(tables, self.generated_code)

    def walk(self, memory: Memory, registers: Sequence[int]) -> tuple[list[int], End]:
        """`registers` are in DWARF order: rax rdx rcx rbx rsi rdi rbp rsp r8 to r15, rip."""
        values = cython.declare(cython.ulonglong[17], list(registers))
        frames = cython.declare(cython.ulonglong[4096])
        depth: cython.int = self.walk_into(memory, values, frames, MAX_DEPTH)
        return [frames[index] for index in range(depth)], End(self.end)

    def stack_pointer(self, memory: Memory, registers: Sequence[int], depth: int) -> int:
        """What rsp is in the frame that has this index in the result of `walk`."""
        values = cython.declare(cython.ulonglong[17], list(registers))
        frames = cython.declare(cython.ulonglong[4096])
        self.walk_into(memory, values, frames, min(depth, MAX_DEPTH))
        return self.values[RSP] if depth else values[RSP]

    def walk_into(
        self,
        memory: Memory,
        registers: cython.pointer[cython.const[cython.ulonglong]],
        frames: cython.p_ulonglong,
        capacity: cython.int,
    ) -> cython.int:
        """Gives the depth, which is at least 1 if `capacity` is, and sets `end`."""
        capacity = min(capacity, cython.cast(cython.int, cython.sizeof(self.stack_pointers) // 8))
        if capacity < 1:
            self.end = _TOO_DEEP
            return 0
        frames[0] = registers[RIP]
        if self.finder.leaf_only:
            self.end = _LEAF_ONLY
            return 1
        memcpy(self.values, registers, 8 * REGISTERS)
        self.sampled = registers
        self.stack_entry = self.previous_entry = registers[RSP]
        self.known = (1 << REGISTERS) - 1
        self.spilled = 0
        self.failed = False
        self.searches_left = _MAX_SEARCHES
        self.page = cython.NULL
        self.finder.lookahead.begin_walk()
        depth: cython.int = 0
        kind: cython.int = INTERRUPT
        marked_sp: uint64_t = 0
        marked_pc: uint64_t = 0
        while True:
            pc: uint64_t = self.values[RIP]
            exact: cython.bint = kind in (INTERRUPT, JUMP)
            rule: cython.pointer[cython.const[Rule]] = self.finder.find(memory, pc, exact)
            if rule.kind == IMPLAUSIBLE:
                self._stop(_AT_ROOT if not pc and self.finder.zero_is_root else _BAD_RETURN)
            elif rule.kind == ORIGIN:
                self._stop(_AT_ROOT)
            elif rule.kind == JUMP and kind != INTERRUPT:
                self._stop(_BAD_RETURN)
            elif depth and pc == marked_pc and self.values[RSP] == marked_sp:
                self._stop(_NO_PROGRESS)
            elif depth == capacity:
                self._stop(_TOO_DEEP)
            if self.failed:
                break
            kind = rule.kind
            if kind != JUMP:
                if not depth & (depth - 1):  # Brent's way to find a cycle
                    marked_sp = self.values[RSP]
                    marked_pc = pc
                # A signal's trampoline, whose rule has an anchor, is returned to but made no call.
                frames[depth] = pc if exact or (kind == INTERRUPT and rule.anchor) else pc - 1
                self.stack_pointers[depth] = self.values[RSP]
                depth += 1
            if not self._step(memory, rule):
                break
        return max(depth, 1)

    def last_register(self, memory: Memory, number: cython.int) -> uint64_t:
        """After a walk that filled its capacity, a register in the next frame. 0 if it is lost."""
        self.failed = False
        value: uint64_t = self._register(memory, number)
        return 0 if self.failed else value

    def _step(self, memory: Memory, rule: cython.pointer[cython.const[Rule]]) -> cython.bint:
        """Makes the registers the caller's. False if the walk ends here."""
        if rule.kind == NONE or rule.kind >= ROOT:
            reason: cython.int = _UNSUPPORTED_RULE if rule.kind == UNSUPPORTED else _NO_RULE
            self._stop(_AT_ROOT if rule.kind == ROOT else reason)
            return False
        cfa: uint64_t = self._frame_address(memory, rule)
        anchor: uint64_t = self._register(memory, rule.anchor) if rule.anchor else 0
        if rule.kind == SEARCH:
            self.values[RIP] = self._search_return(memory, rule, cfa)
        else:
            self.values[RIP] = self._value(memory, rule.places[RIP], cfa, anchor)
        sp: uint64_t = cfa
        if rule.changed >> RSP & 1:
            sp = self._value(memory, rule.places[RSP], cfa, anchor)
        if rule.changed:
            self._restore(memory, rule, cfa, anchor)
        if rule.kind not in (INTERRUPT, JUMP):
            self.known &= CALLEE_SAVED
        self.values[RSP] = sp
        return not self.failed

    def _frame_address(self, memory: Memory, rule: cython.pointer[cython.const[Rule]]) -> uint64_t:
        address: uint64_t = self._register(memory, rule.base)
        if rule.loads:
            address = self._switch_stack(memory, rule, address)
        address += rule.offset
        if rule.kind != CALL:
            if rule.kind == PLT and cython.cast(cython.int, self.values[RIP] & 15) >= rule.first:
                address += 8
            elif rule.kind == GUESS and not self._is_one_frame(memory, rule, address):
                self._stop(_NO_RULE)
        return address

    def _is_one_frame(
        self, memory: Memory, rule: cython.pointer[cython.const[Rule]], cfa: uint64_t
    ) -> cython.bint:
        """Whether all from rsp to a guessed CFA is one frame, so that no caller is skipped.

        It is if it has the size in `first`, which a prologue gave. A JIT's frames vary in size, so
        there it is enough that no return address lies inside.
        """
        slot: uint64_t = self.values[RSP]
        if rule.first and cfa == slot + rule.first:
            return True
        if not self.generated_code or cfa - slot - 1 >= _LARGEST_GUESS:
            return False
        caller: uint64_t = self._word(memory, cfa - 8)
        while cfa - slot > 16 and not self.failed:
            word: uint64_t = self._word(memory, slot)
            may_be_code: cython.bint = (
                self.finder.table_at(word) != cython.NULL
                or word - self.values[RIP] + _CALL_REACH < 2 * _CALL_REACH
                or word - caller + _CALL_REACH < 2 * _CALL_REACH
            )
            if not self.finder.lookahead.spend():
                return False
            if may_be_code and self.finder.follows_call(memory, word):
                return False
            slot += 8
        return True

    def _switch_stack(
        self, memory: Memory, rule: cython.pointer[cython.const[Rule]], base: uint64_t
    ) -> uint64_t:
        """Only the bottom of a fiber takes two loads: its parent, then that one's rsp."""
        address: uint64_t = self._word(memory, base + rule.first)
        if rule.loads > 1 and not self.failed:
            address = address or self._search_link(memory)
            if not address:
                self._stop(_NO_RULE)
            address = self._word(memory, address + rule.second)
        self.previous_entry = self.stack_entry
        self.stack_entry = address + rule.offset
        return address

    def _value(
        self, memory: Memory, place: cython.int, cfa: uint64_t, anchor: uint64_t
    ) -> uint64_t:
        tag: cython.int = place & PLACE_TAG
        if tag <= AT_ANCHOR:
            return self._word(memory, (cfa if tag == AT_CFA else anchor) + (place - tag))
        if tag == IN_REGISTER:
            return self._register(memory, place >> 2 & 15)
        self._stop(_UNSUPPORTED_RULE)
        return 0

    def _restore(
        self,
        memory: Memory,
        rule: cython.pointer[cython.const[Rule]],
        cfa: uint64_t,
        anchor: uint64_t,
    ) -> cython.void:
        """Notes where each saved register is. Few are ever needed, so none is read yet."""
        remaining: uint32_t = rule.changed & ~(1 << RSP)
        while remaining:
            number: cython.int = lowest_bit(remaining)
            bit: uint32_t = 1 << number
            remaining -= bit
            place: cython.int = rule.places[number]
            tag: cython.int = place & PLACE_TAG
            source: cython.int = place >> 2 & 15
            if tag <= AT_ANCHOR:
                self.values[number] = (cfa if tag == AT_CFA else anchor) + (place - tag)
                self.spilled |= bit
                self.known |= bit
            elif tag == LOST or not (self.known & ~rule.changed) >> source & 1:
                self.known &= ~bit
            else:
                self.values[number] = self._register(memory, source)
                self.spilled &= ~bit
                self.known |= bit

    def _search_link(self, memory: Memory) -> uint64_t:
        loaded: cython.pointer[cython.const[LoadedTable]] = self.finder.table_at(
            self.values[RIP] - 1
        )
        if loaded == cython.NULL or not self.searches_left:
            return 0
        self.searches_left -= 1
        return self.finder.search_of(loaded).stack_link(memory, self.previous_entry)

    def _search_return(
        self, memory: Memory, rule: cython.pointer[cython.const[Rule]], cfa: uint64_t
    ) -> uint64_t:
        pc: uint64_t = self.values[RIP]
        loaded: cython.pointer[cython.const[LoadedTable]] = self.finder.table_at(pc - 1)
        site: uint64_t = 0
        if loaded != cython.NULL:
            search: Search = self.finder.search_of(loaded)
            state: uint64_t = self._register(memory, search.state_register) + rule.second
            if self.searches_left and not self.failed:
                self.searches_left = 0  # the search is long, and a true stack needs it once
                callee: uint64_t = pc + rule.first
                site = search.return_address(memory, loaded, callee, self.sampled, cfa, state)
        if not site:  # which must not pass for the 0 that ends a Unikraft thread's stack
            self._stop(_BAD_RETURN)
        return site

    def _register(self, memory: Memory, number: cython.int) -> uint64_t:
        if not self.known >> number & 1:
            self._stop(_UNSUPPORTED_RULE)
        elif self.spilled >> number & 1:
            self.values[number] = self._word(memory, self.values[number])
            self.spilled &= ~(1 << number)
        return self.values[number]

    def _word(self, memory: Memory, address: uint64_t) -> uint64_t:
        """Stacks are aligned, so a word never spans two pages. After a failure nothing is read."""
        inside: uint64_t = address & 4095
        if self.failed or address & 7:
            self._stop(_UNREADABLE)
            return 0
        if not self.page or address - inside != self.page_address:
            self.page_address = address - inside
            self.page = memory.page(address)
            if not self.page:
                self._stop(_UNREADABLE)
                return 0
        word: uint64_t = 0
        memcpy(cython.address(word), self.page + inside, 8)
        return word

    def _stop(self, end: cython.int) -> cython.void:
        """The first reason stands."""
        if not self.failed:
            self.failed = True
            self.end = end
