"""What can be said of a `fun_N` of which the frame table knows too little."""

from contextlib import suppress
from functools import cached_property

from symbolize.dwarf.lines import opening_lines
from symbolize.elf.symbols import SymbolTable
from symbolize.errors import ImageError
from symbolize.image import Image
from symbolize.names.function import Function, Position
from symbolize.ocaml.mangling import family_of
from symbolize.x86_64.references import references

_GLUE = {"caml_c_call", "caml_c_call_stack_args", "caml_call_gc", "caml_call_realloc_stack"}
_LARGEST_WRAPPER = 512  # bytes


class AnonymousFunctions:
    def __init__(self, image: Image, table: SymbolTable) -> None:
        self._image = image
        self._table = table

    @cached_property
    def _symbols(self) -> dict[int, int]:
        return {self._table.addresses[index]: index for index in self._table.functions()}

    @cached_property
    def _lines(self) -> dict[int, Position]:
        """All are read at once, so that the DWARF need not be kept."""
        names = self._table.names(self._symbols.values())
        starts = [start for start, name in zip(self._symbols, names, strict=True) if "fun_" in name]
        with suppress(ImageError):  # which is reported when the source lines are read
            return dict(opening_lines(self._image.dwarf(), sorted(starts)))
        return {}

    def definition(self, function: Function) -> Position | None:
        """The compiler opens a function's rows in the line table with the line that defines it."""
        return self._lines.get(function.start)

    def external(self, function: Function) -> str | None:
        """The C function, if this does nothing but call one.

        The compiler writes such a wrapper, with no name and no line, when a signature exports an
        `external` as a `val`.
        """
        if function.size > _LARGEST_WRAPPER:
            return None
        code = self._image.read(function.start, function.size)
        called, loaded = references(code, function.start, self._image.absolute_addresses)
        targets = [target for target in (*called, *loaded) if self._image.is_text(target)]
        if not self._symbols.keys() >= set(targets):
            return None
        names = {self._table[self._symbols[target]].name for target in targets} - _GLUE
        return min(names) if len(names) == 1 and not family_of(min(names)) else None
