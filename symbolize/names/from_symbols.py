"""Functions from a symbol table, with OCaml's names improved by the frame table."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property

from symbolize.names import native
from symbolize.names.extents import Extent, Extents
from symbolize.names.function import Function
from symbolize.ocaml import mangling
from symbolize.ocaml.definitions import Definitions
from symbolize.ocaml.mangling import ANONYMOUS, Demangled

_MAX_REUSE = 8  # of the string table, on average, by symbols that share a name or its tail
_SMALL_TABLE = 1 << 17


class SymbolFunctions:
    def __init__(self, extents: Extents, definitions: Definitions | None) -> None:
        self._extents = extents
        self._table = extents.table
        self._definitions = definitions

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
        wanted = _family_hash(own.symbol.name)
        members = addresses[bisect_left(hashes, wanted) : bisect_right(hashes, wanted)]
        extents = map(self._extents.starting_at, dict.fromkeys([*members, start]))
        described = [
            (self._describe(extent), extent.symbol.binding == "local")
            for extent in extents
            if extent and _family_hash(extent.symbol.name) == wanted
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
            hashes.append(_family_hash(name))
        order = sorted(range(len(hashes)), key=hashes.__getitem__)
        return (
            array("q", map(hashes.__getitem__, order)),
            array("Q", map(self._extents.addresses.__getitem__, order)),
        )

    @cached_property
    def _separator(self) -> str:
        return mangling.separator_of(self._table.strings)

    def _describe(self, extent: Extent) -> Function:
        symbol, start = extent.symbol.name, extent.symbol.address
        function = Function(symbol, symbol, start, extent.end - start)
        if demangled := mangling.demangle(symbol, self._separator):
            return self._describe_ocaml(function, demangled)
        name, language = native.demangle(symbol)
        return function._replace(
            name=name,
            base_name=name,
            key=native.without_copy_numbers(name),
            file=self._table.source_file(extent.index) if language == "c" else "",
            language="ocaml" if mangling.is_generated(symbol) else language,
        )

    def _describe_ocaml(self, function: Function, demangled: Demangled) -> Function:
        name, file, line = demangled.name, demangled.file, demangled.line
        end = function.start + function.size
        definitions = None if demangled.function == "entry" else self._definitions
        if definitions and (place := definitions.of(function.start, end)):
            name = _qualified(demangled, place.definition)
            file, line = (file, line) if line else (place.file, place.line)
        shown = name
        if not line and name == f"{demangled.module}.{ANONYMOUS}":  # only its stamp is known
            name = f"{demangled.module}.fun"
            shown = name + demangled.stamp
        return function._replace(name=shown, base_name=name, file=file, line=line, language="ocaml")


def _qualified(demangled: Demangled, definition: str) -> str:
    """The symbol knows the function's own name; the definition adds what encloses it."""
    own = demangled.function
    if own == ANONYMOUS:
        return definition.removesuffix(".entry").removesuffix("." + own) + "." + own
    # `f_inner` is the body behind optional arguments, and `f_dps` comes of [@tail_mod_cons].
    written = own.removesuffix("_inner").removesuffix("_dps")
    enclosing, found, _ = f"{definition}.".rpartition(f".{written}.")
    return f"{enclosing}.{own}" if found else demangled.name


def _family_hash(symbol: str) -> int:
    family = mangling.family_of(symbol) or native.without_copy_numbers(native.demangle(symbol)[0])
    return hash(family)
