# cython: language_level=3
# mypy: disable-error-code="attr-defined, has-type"
"""Finds the rule for an address: in a small cache, in the tables, or by reading ahead.

The cache keeps a walk's working set in four pages, with the verdict on each return address.
"""

from collections.abc import Sequence

import cython
from cython.cimports.libc.stdint import uint32_t, uint64_t
from cython.cimports.symbolize.unwind.finder import CacheEntry
from cython.cimports.symbolize.unwind.rule import (
    IMPLAUSIBLE,
    INTERRUPT,
    NONE,
    ORIGIN,
    LoadedTable,
    Rule,
)
from cython.cimports.symbolize.x86_64.instruction import ends_with_call
from cython.cimports.symbolize.x86_64.registers import RIP

from symbolize.errors import ImageError
from symbolize.unwind.memory import Memory
from symbolize.unwind.search import Search
from symbolize.unwind.table import UnwindTable
from symbolize.unwind.x86_64.lookahead import Lookahead

_INDEX_SHIFT = cython.declare(cython.int, 8)  # the index has an entry for each 2**8 bytes of text
_GOLDEN_RATIO = cython.declare(uint64_t, 0x9E3779B97F4A7C15)


class RuleFinder:
    def __init__(self, tables: Sequence[tuple[UnwindTable, int]], generated_code: bool) -> None:
        self.generated_code = generated_code
        self.zero_is_root = any(table.zero_is_root for table, _ in tables)
        self.leaf_only = not tables
        self.lookahead = Lookahead()
        storage = bytearray(len(tables) * cython.sizeof(LoadedTable))
        self.owned = [storage]  # type: list[object]
        self.searches = []  # type: list[Search]
        self.tables = cython.cast(cython.pointer[LoadedTable], cython.cast(cython.p_char, storage))
        self.table_count = 0
        placed = [((table.start + bias) % 2**64, table) for table, bias in tables]
        for start, table in sorted(placed, key=lambda pair: pair[0]):
            self.owned.append(_load(table, start, self.tables + self.table_count))
            self.searches.append(table.search())
            self.table_count += 1

    def find(
        self, memory: Memory, pc: uint64_t, exact: cython.bint
    ) -> cython.pointer[cython.const[Rule]]:
        """The rule at an exact pc or at a return address. It is valid until the next call."""
        use: cython.int = 1 + exact
        pair: cython.pointer[CacheEntry] = self.cache + (pc * _GOLDEN_RATIO >> 57 << 1)
        if pair[0].pc == pc and pair[0].use == use:
            return cython.address(pair[0].rule)
        if pair[1].pc == pc and pair[1].use == use:
            return cython.address(pair[1].rule)
        if self._resolve(memory, pc, exact, cython.address(self.uncached)):
            # Sampled addresses are many and seldom come again, so they get only the second way.
            if not exact:
                pair[1] = pair[0]
            pair[exact].pc = pc
            pair[exact].use = use
            pair[exact].rule = self.uncached
        return cython.address(self.uncached)

    def _resolve(
        self, memory: Memory, pc: uint64_t, exact: cython.bint, rule: cython.pointer[Rule]
    ) -> cython.bint:
        """Fills in the rule, and says whether it will hold in later walks."""
        address: uint64_t = pc if exact else pc - 1
        loaded: cython.pointer[cython.const[LoadedTable]] = self.table_at(address)
        rule.kind = NONE
        if loaded:
            rule[0] = _look_up(loaded, address - loaded.start)[0]
        # The kernel makes a signal handler return to its trampoline, with no call.
        if not (exact or rule.kind in (INTERRUPT, ORIGIN) or self.follows_call(memory, pc)):
            rule.kind = IMPLAUSIBLE
        elif rule.kind == NONE:
            self.lookahead.infer(memory, pc, exact, rule)
            return loaded != cython.NULL and not self.lookahead.incomplete
        return loaded != cython.NULL

    def follows_call(self, memory: Memory, pc: uint64_t) -> cython.bint:
        loaded: cython.pointer[cython.const[LoadedTable]] = self.table_at(pc - 1)
        if loaded:
            return ends_with_call(loaded.text + (pc - loaded.start), pc - loaded.start)
        if self.generated_code and self.lookahead.fetch(memory, pc - 16):
            return ends_with_call(self.lookahead.code + 16, 16)
        return False

    def table_at(self, address: uint64_t) -> cython.pointer[cython.const[LoadedTable]]:
        low: cython.int = 0
        high: cython.int = self.table_count
        while high - low > 1:
            middle: cython.int = (low + high) >> 1
            if self.tables[middle].start <= address:
                low = middle
            else:
                high = middle
        if high and address - self.tables[low].start < self.tables[low].text_size:
            return self.tables + low
        return cython.NULL

    def search_of(self, loaded: cython.pointer[cython.const[LoadedTable]]) -> Search:
        return self.searches[loaded - self.tables]


@cython.cfunc
@cython.exceptval(check=False)
def _look_up(
    loaded: cython.pointer[cython.const[LoadedTable]], offset: uint64_t
) -> cython.pointer[cython.const[Rule]]:
    row: uint32_t = loaded.index[offset >> _INDEX_SHIFT]
    last: uint32_t = loaded.index[(offset >> _INDEX_SHIFT) + 1]
    while row < last and loaded.rows[row + 1] >> 32 <= offset:
        row += 1
    return loaded.rules + cython.cast(uint32_t, loaded.rows[row])


@cython.cfunc
def _load(table: UnwindTable, start: uint64_t, loaded: cython.pointer[LoadedTable]) -> object:
    """Checks a table, points `loaded` into it, and gives what must be kept alive for that."""
    text: bytes = table.text
    rows: bytes = table.rows
    rules: bytes = table.rules
    index = bytearray(4 * ((len(text) >> _INDEX_SHIFT) + 2))
    entries = cython.cast(cython.pointer[uint32_t], cython.cast(cython.p_char, index))
    loaded.start = start
    loaded.text_size = len(text)
    loaded.image_size = table.image_size
    loaded.text = cython.cast(cython.p_const_uchar, text)
    loaded.rows = cython.cast(cython.pointer[uint64_t], cython.cast(cython.p_char, rows))
    loaded.rules = cython.cast(cython.pointer[Rule], cython.cast(cython.p_char, rules))
    loaded.index = entries
    row_count: cython.size_t = len(rows) >> 3
    if not _is_sound(loaded, row_count, len(rules) // cython.sizeof(Rule)):
        raise ImageError("an unwind table is damaged; build it again from its image")
    row: cython.size_t = 0
    entry: uint64_t
    for entry in range(cython.cast(uint64_t, len(index) >> 2)):
        while row + 1 < row_count and loaded.rows[row + 1] >> 32 <= entry << _INDEX_SHIFT:
            row += 1
        entries[entry] = row
    return text, rows, rules, index


@cython.cfunc
@cython.exceptval(check=False)
def _is_sound(
    loaded: cython.pointer[LoadedTable], row_count: cython.size_t, rule_count: cython.size_t
) -> cython.bint:
    index: cython.size_t
    for index in range(row_count):
        if cython.cast(uint32_t, loaded.rows[index]) >= rule_count:
            return False
        if index and loaded.rows[index] >> 32 <= loaded.rows[index - 1] >> 32:
            return False
    for index in range(rule_count):
        rule: cython.pointer[cython.const[Rule]] = loaded.rules + index
        if rule.base >= RIP or rule.anchor >= RIP or rule.changed >> RIP:
            return False
    return row_count > 0
