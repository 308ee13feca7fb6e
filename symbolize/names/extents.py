"""Decides which symbol an address belongs to."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from symbolize.dwarf.bounds import Bounds
from symbolize.elf.symbols import Symbol, SymbolTable

# Labels that mark where something begins or ends, and name no code of their own.
_MARKER = re.compile(
    r"(?:^|[._$])(?:code|data|text)_(?:begin|start|end)$|^_*[se]?(?:init)?text$"
    r"|^__(?:start|stop)_|^_*(?:end|edata|erodata)$|^\.L|^__executable_start$|^$"
)
_BINDING_RANK = {"global": 0, "weak": 1, "local": 2}
_MAX_NESTING = 64
_MAX_ALIASES = 64
_MAX_UNSIZED = 1 << 20
_PAGE_SIZE = 4096


class Extent(NamedTuple):
    index: int  # type: ignore[assignment]  # in the symbol table
    symbol: Symbol
    end: int


class Extents:
    """A sized function holds exactly its bytes. A symbol without a size, as in assembly or
    `nm -n`, reaches the next symbol, FDE or end of text, unless a sized function is there."""

    def __init__(self, table: SymbolTable, bounds: Bounds) -> None:
        self.table = table
        self._bounds = bounds
        self.order = array("I", sorted(table.in_code(), key=table.addresses.__getitem__))
        self.addresses = array("Q", map(table.addresses.__getitem__, self.order))

    def at(self, address: int) -> Extent | None:
        last = bisect_right(self.addresses, address) - 1
        if last < 0:
            return None
        if found := self._sized_around(address, last):
            return found
        start = self.addresses[last]
        found = None if self._sized_around(start, last) else self.starting_at(start)
        return found if found and address < found.end else None

    def _sized_around(self, address: int, last: int) -> Extent | None:
        sizes, order = self.table.sizes, self.order
        for position in range(last, max(last - _MAX_NESTING, -1), -1):
            start = self.addresses[position]
            if address - start < sizes[order[position]]:
                found = self.starting_at(start)
                if found and found.symbol.size and address < found.end:
                    return found
        return None

    def starting_at(self, start: int) -> Extent | None:
        """The best of the symbols at this address, if any of them names code."""
        best = min(self._candidates(start), key=lambda pair: _rank(pair[1]), default=None)
        if best is None:
            return None
        index, symbol = best
        return Extent(index, symbol, start + symbol.size if symbol.size else self._reach(start))

    def _candidates(self, start: int) -> Iterator[tuple[int, Symbol]]:
        first, last = bisect_left(self.addresses, start), bisect_right(self.addresses, start)
        for index in self.order[first : min(last, first + _MAX_ALIASES)]:
            symbol = self.table[index]
            if _names_code(symbol):
                yield index, symbol

    def _reach(self, start: int) -> int:
        following = bisect_right(self.addresses, start)
        limits = [*self.addresses[following : following + 1], *self._bounds.limits_after(start)]
        end = min(limits, default=start + _MAX_UNSIZED + 1)
        return end if end - start <= _MAX_UNSIZED else (start | _PAGE_SIZE - 1) + 1


def _names_code(symbol: Symbol) -> bool:
    if symbol.kind == "object":
        return symbol.name.lower() == "hypercall_page"
    if symbol.kind == "other":
        return False
    return bool(symbol.name) if symbol.size else not _MARKER.search(symbol.name)


def _rank(symbol: Symbol) -> tuple[bool, bool, int, int, int, str]:
    """Among aliases, the one that a programmer would call: `malloc` before `__libc_malloc`."""
    underscores = len(symbol.name) - len(symbol.name.lstrip("_"))
    return (
        not symbol.size,
        symbol.kind != "function",
        underscores,
        _BINDING_RANK[symbol.binding],
        len(symbol.name),
        symbol.name,
    )
