"""Functions from a symbol table."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property

from symbolize.names import native
from symbolize.names.extents import Extent, Extents
from symbolize.names.function import Function
from symbolize.names.naming import Describe, Naming

_MAX_REUSE = 8  # of the string table, on average, by symbols that share a name or its tail
_SMALL_TABLE = 1 << 17


class SymbolFunctions:
    def __init__(self, extents: Extents, naming: Naming) -> None:
        self._extents = extents
        self._table = extents.table
        self._naming = naming

    def start_at(self, address: int) -> int | None:
        extent = self._extents.at(address)
        return extent.symbol.address if extent else None

    def starts(self) -> Iterable[int]:
        addresses = dict.fromkeys(self._extents.addresses)
        return (address for address in addresses if self.start_at(address) == address)

    def family(self, start: int) -> list[Function]:
        own = self._extents.starting_at(start)
        assert own is not None
        hashes, addresses = self._families
        wanted = self._family_hash(own.symbol.name)
        members = addresses[bisect_left(hashes, wanted) : bisect_right(hashes, wanted)]
        extents = map(self._extents.starting_at, dict.fromkeys([*members, start]))
        described = [
            (self._describe(extent), extent.symbol.binding == "local")
            for extent in extents
            if extent and self._family_hash(extent.symbol.name) == wanted
        ]
        # The `memcpy` that a program calls keeps its plain name, ahead of Solo5's private one.
        described.sort(key=lambda pair: pair[1] and pair[0].language == "c")
        return [function for function, _ in described]

    @cached_property
    def _families(self) -> "tuple[array[int], array[int]]":
        """Hashes in order, and the address of each symbol: far smaller than a dict of names.

        Empty for a table crafted to give one long name to countless symbols.
        """
        hashes, room = array("q"), _MAX_REUSE * max(len(self._table.strings), _SMALL_TABLE)
        for name in self._table.names(self._extents.order):
            room -= len(name)
            if room < 0:
                return array("q"), array("Q")
            hashes.append(self._family_hash(name))
        order = sorted(range(len(hashes)), key=hashes.__getitem__)
        return (
            array("q", map(hashes.__getitem__, order)),
            array("Q", map(self._extents.addresses.__getitem__, order)),
        )

    @cached_property
    def _describe_by_runtime(self) -> Describe:
        return self._naming.describer(self._table)

    def _describe(self, extent: Extent) -> Function:
        symbol, start = extent.symbol.name, extent.symbol.address
        function = Function(symbol, symbol, start, extent.end - start)
        if described := self._describe_by_runtime(function):
            return described
        name, language = native.demangle(symbol)
        return function._replace(
            name=name,
            base_name=name,
            key=native.without_copy_numbers(name),
            file=self._table.source_file(extent.index) if language == "c" else "",
            language=self._naming.language_of(symbol) or language,
        )

    def _family_hash(self, symbol: str) -> int:
        family = self._naming.family_of(symbol)
        return hash(family or native.without_copy_numbers(native.demangle(symbol)[0]))
