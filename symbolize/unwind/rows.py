# cython: language_level=3
"""Collects rules and the addresses where they hold.

A row is one 64-bit word: an offset into the text above, and the number of a rule below. It holds
until the next row. Each source of rules fills a layer, and better sources are laid over worse ones.
"""

from __future__ import annotations

import cython
from cython.cimports.cpython.mem import PyMem_Free, PyMem_Realloc
from cython.cimports.libc.stdint import uint32_t, uint64_t
from cython.cimports.libc.string import memset
from cython.cimports.symbolize.unwind.rule import (
    AT_CFA,
    CALL,
    IN_REGISTER,
    JUMP,
    NONE,
    ORIGIN,
    ROOT,
    SEARCH,
    UNSUPPORTED,
    Rule,
)
from cython.cimports.symbolize.x86_64.registers import RIP, RSP

from symbolize.unwind.frame_rule import FrameRule, RuleKind

# Real programs need a few thousand. Past the limit a rule counts as unsupported.
_MAX_RULES = cython.declare(cython.Py_ssize_t, 1 << 17)
_UNSUPPORTED_NUMBER = cython.declare(uint32_t, 1)
_KINDS = {
    RuleKind.CALL: CALL,
    RuleKind.JUMP: JUMP,
    RuleKind.SEARCH: SEARCH,
    RuleKind.ROOT: ROOT,
    RuleKind.ORIGIN: ORIGIN,
    RuleKind.UNKNOWN: UNSUPPORTED,
}


def reset_rule(rule: cython.pointer[Rule], kind: cython.int, offset: cython.int) -> cython.void:
    """CFA = rsp + offset, with the return address below it and no register saved."""
    memset(rule, 0, cython.sizeof(Rule))
    rule.kind = kind
    rule.base = RSP
    rule.offset = offset
    rule.places[RIP] = -8 | AT_CFA


class RulePool:
    """Numbers the distinct rules. Number 0 is the absence of a rule."""

    def __init__(self) -> None:
        self.numbers = {}  # type: dict[bytes, int]
        rule = cython.declare(Rule)
        for kind in (NONE, UNSUPPORTED):
            reset_rule(cython.address(rule), kind, 0)
            self.number(cython.address(rule))

    def number(self, rule: cython.pointer[cython.const[Rule]]) -> uint32_t:
        packed: bytes = cython.cast(cython.p_const_char, rule)[: cython.sizeof(Rule)]
        if len(self.numbers) >= _MAX_RULES:
            return self.numbers.get(packed, _UNSUPPORTED_NUMBER)
        return self.numbers.setdefault(packed, len(self.numbers))

    def number_of(self, frame: FrameRule) -> int:
        rule = cython.declare(Rule)
        reset_rule(cython.address(rule), _KINDS[frame.kind], frame.offset)
        rule.base = frame.base
        rule.loads = len(frame.loads)
        rule.first, rule.second = (*frame.loads, *frame.details, 0, 0)[:2]
        for register, offset in frame.saved:
            rule.changed |= 1 << register
            rule.places[register] = offset | AT_CFA
        if frame.rip_in is not None:
            rule.places[RIP] = frame.rip_in << 2 | IN_REGISTER
        return self.number(cython.address(rule))

    def to_bytes(self) -> bytes:
        return b"".join(self.numbers)


class Layer:
    """Rows for the text from `start` to `end`. The last row is always one without a rule."""

    def __init__(self, pool: RulePool, start: int, end: int) -> None:
        self.pool = pool
        self.start = start
        self.end = end
        self.count = self.capacity = 0
        self.rows = cython.NULL
        self._append(0, 0)

    def __dealloc__(self) -> None:
        PyMem_Free(self.rows)

    def _append(self, offset: uint64_t, number: uint32_t) -> cython.int:
        if self.count and self.rows[self.count - 1] >> 32 == offset:
            self.count -= 1
        if self.count and cython.cast(uint32_t, self.rows[self.count - 1]) == number:
            return 0
        if self.count == self.capacity:
            grown: cython.p_void = PyMem_Realloc(self.rows, (2 * self.capacity + 64) * 8)
            if not grown:
                raise MemoryError
            self.rows = cython.cast(cython.pointer[uint64_t], grown)
            self.capacity = 2 * self.capacity + 64
        self.rows[self.count] = offset << 32 | number
        self.count += 1
        return 0

    def add(self, start: uint64_t, end: uint64_t, number: uint32_t) -> cython.int:
        """Spans come in order of address. What overlaps an earlier one is dropped."""
        start = max(start, self.start + (self.rows[self.count - 1] >> 32))
        end = min(end, self.end)
        if start < end:
            self._append(start - self.start, number)
            self._append(end - self.start, 0)
        return 0

    def number_at(self, address: uint64_t) -> uint32_t:
        low: cython.size_t = 0
        high: cython.size_t = self.count
        while high - low > 1:
            middle: cython.size_t = (low + high) >> 1
            if self.rows[middle] >> 32 <= address - self.start:
                low = middle
            else:
                high = middle
        return cython.cast(uint32_t, self.rows[low])

    def gaps(self, shortest: uint64_t) -> list[tuple[int, int]]:
        """The stretches without a rule, as offsets in the text."""
        found = []
        index: cython.size_t
        for index in range(self.count):
            start: uint64_t = self.rows[index] >> 32
            last: cython.bint = index + 1 == self.count
            end: uint64_t = self.end - self.start if last else self.rows[index + 1] >> 32
            if not cython.cast(uint32_t, self.rows[index]) and end - start >= shortest:
                found.append((start, end))
        return found

    def empty_like(self) -> Layer:
        """An empty layer for the same text."""
        return Layer(self.pool, self.start, self.end)

    def overlaid(self, top: Layer) -> Layer:
        """A layer with the rules of `top` where it has any, and these elsewhere."""
        merged: Layer = Layer(self.pool, self.start, self.end)
        never: uint64_t = self.end - self.start + 1
        below: cython.size_t = 0
        above: cython.size_t = 0
        while below < self.count or above < top.count:
            next_below: uint64_t = self.rows[below] >> 32 if below < self.count else never
            next_above: uint64_t = top.rows[above] >> 32 if above < top.count else never
            offset: uint64_t = min(next_below, next_above)
            below += next_below == offset
            above += next_above == offset
            upper: uint32_t = cython.cast(uint32_t, top.rows[above - 1])
            merged._append(offset, upper or cython.cast(uint32_t, self.rows[below - 1]))
        return merged

    def to_bytes(self) -> bytes:
        return cython.cast(cython.p_const_char, self.rows)[: 8 * self.count]
