# cython: language_level=3
# mypy: disable-error-code="attr-defined, has-type"
"""Finds the rule for an address: in a small cache, in the tables, or by reading ahead.

The cache keeps a walk's working set in four pages, with the verdict on each return address.
"""

from collections.abc import Sequence

import cython
from cython.cimports.libc.stdint import uint32_t, uint64_t
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.symbolize.unwind.finder import Found, Module
from cython.cimports.symbolize.unwind.instruction import Instruction, decode
from cython.cimports.symbolize.unwind.rule import IMPLAUSIBLE, INTERRUPT, NONE, RIP, Rule

from symbolize.errors import ImageError
from symbolize.unwind.lookahead import Lookahead
from symbolize.unwind.memory import Memory
from symbolize.unwind.table import UnwindTable

_GRAIN = cython.declare(cython.int, 8)  # the index has an entry for each 2**8 bytes of text
_GOLDEN_RATIO = cython.declare(uint64_t, 0x9E3779B97F4A7C15)
_LONGEST_CALL = cython.declare(uint64_t, 7)  # without its prefixes


class Finder:
    def __init__(self, tables: Sequence[tuple[UnwindTable, int]], generated_code: bool) -> None:
        self.generated_code = generated_code
        self.zero_is_root = any(table.zero_is_root for table, _ in tables)
        self.lookahead = Lookahead()
        storage = bytearray(len(tables) * cython.sizeof(Module))
        self.owned = [storage]  # type: list[object]
        self.modules = cython.cast(cython.pointer[Module], cython.cast(cython.p_char, storage))
        self.module_count = 0
        placed = [((table.start + bias) % 2**64, table) for table, bias in tables]
        for start, table in sorted(placed, key=lambda pair: pair[0]):
            self.owned.append(_load(table, start, self.modules + self.module_count))
            self.module_count += 1

    def find(
        self, memory: Memory, pc: uint64_t, exact: cython.bint
    ) -> cython.pointer[cython.const[Rule]]:
        """The rule at an exact pc or at a return address. It is valid until the next call."""
        use: cython.int = 1 + exact
        pair: cython.pointer[Found] = self.cache + (pc * _GOLDEN_RATIO >> 57 << 1)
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
        module: cython.pointer[cython.const[Module]] = self.module_at(address)
        rule.kind = NONE
        if module:
            rule[0] = _look_up(module, address - module.start)[0]
        # The kernel makes a signal handler return to its trampoline, with no call.
        if not (exact or rule.kind == INTERRUPT or self.follows_call(memory, pc)):
            rule.kind = IMPLAUSIBLE
        elif rule.kind == NONE:
            self.lookahead.infer(memory, pc, exact, rule)
            return module != cython.NULL and not self.lookahead.hindered
        return module != cython.NULL

    def follows_call(self, memory: Memory, pc: uint64_t) -> cython.bint:
        module: cython.pointer[cython.const[Module]] = self.module_at(pc - 1)
        if module:
            return _ends_with_call(module.text + (pc - module.start), pc - module.start)
        if self.generated_code and self.lookahead.fetch(memory, pc - 16):
            return _ends_with_call(self.lookahead.code + 16, 16)
        return False

    def module_at(self, address: uint64_t) -> cython.pointer[cython.const[Module]]:
        low: cython.int = 0
        high: cython.int = self.module_count
        while high - low > 1:
            middle: cython.int = (low + high) >> 1
            if self.modules[middle].start <= address:
                low = middle
            else:
                high = middle
        if high and address - self.modules[low].start < self.modules[low].text_size:
            return self.modules + low
        return cython.NULL


@cython.cfunc
@cython.exceptval(check=False)
def _look_up(
    module: cython.pointer[cython.const[Module]], offset: uint64_t
) -> cython.pointer[cython.const[Rule]]:
    row: uint32_t = module.index[offset >> _GRAIN]
    last: uint32_t = module.index[(offset >> _GRAIN) + 1]
    while row < last and module.rows[row + 1] >> 32 <= offset:
        row += 1
    return module.rules + cython.cast(uint32_t, module.rows[row])


@cython.cfunc
@cython.exceptval(check=False)
def _ends_with_call(end: cython.p_const_uchar, available: uint64_t) -> cython.bint:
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


@cython.cfunc
def _load(table: UnwindTable, start: uint64_t, module: cython.pointer[Module]) -> object:
    """Checks a table, points a module into it, and gives what must be kept alive for that."""
    text: bytes = table.text
    rows: bytes = table.rows
    rules: bytes = table.rules
    index = bytearray(4 * ((len(text) >> _GRAIN) + 2))
    entries = cython.cast(cython.pointer[uint32_t], cython.cast(cython.p_char, index))
    module.start = start
    module.text_size = len(text)
    module.image_size = table.image_size
    module.text = cython.cast(cython.p_const_uchar, text)
    module.rows = cython.cast(cython.pointer[uint64_t], cython.cast(cython.p_char, rows))
    module.rules = cython.cast(cython.pointer[Rule], cython.cast(cython.p_char, rules))
    module.index = entries
    row_count: cython.size_t = len(rows) >> 3
    if not _is_sound(module, row_count, len(rules) // cython.sizeof(Rule)):
        raise ImageError("an unwind table is damaged; build it again from its image")
    row: cython.size_t = 0
    entry: uint64_t
    for entry in range(cython.cast(uint64_t, len(index) >> 2)):
        while row + 1 < row_count and module.rows[row + 1] >> 32 <= entry << _GRAIN:
            row += 1
        entries[entry] = row
    return text, rows, rules, index


@cython.cfunc
@cython.exceptval(check=False)
def _is_sound(
    module: cython.pointer[Module], row_count: cython.size_t, rule_count: cython.size_t
) -> cython.bint:
    index: cython.size_t
    for index in range(row_count):
        if cython.cast(uint32_t, module.rows[index]) >= rule_count:
            return False
        if index and module.rows[index] >> 32 <= module.rows[index - 1] >> 32:
            return False
    for index in range(rule_count):
        rule: cython.pointer[cython.const[Rule]] = module.rules + index
        if rule.base >= RIP or rule.anchor >= RIP or rule.changed >> RIP:
            return False
    return row_count > 0
