"""What a runtime adds to the names of one image's functions."""

from collections.abc import Callable
from typing import Protocol

from symbolize.elf.symbols import SymbolTable
from symbolize.names.function import Function, SourceLine

# Completes a function that has only its symbol, start and size. None if it is not the runtime's.
Describe = Callable[[Function], Function | None]


class Naming(Protocol):
    @property
    def named_when_stripped(self) -> str | None:
        """The language whose functions have names in this image even without symbols."""

    def family_of(self, symbol: str) -> str | None:
        """Cheaply, a text shared by the symbols that get one name; None if not the runtime's."""

    def describer(self, table: SymbolTable) -> Describe:
        """Describes the functions of this table."""

    def language_of(self, symbol: str) -> str | None:
        """The language of a generated function whose symbol looks like one of C."""

    def is_anonymous(self, name: str) -> bool:
        """Whether the name says too little without a position in the source."""

    def unit_around(self, start: int, end: int) -> tuple[int, int] | None:
        """The lowest and highest address known to be in this code's compilation unit."""

    def describe_stripped(self, function: Function) -> Function:
        """Improves on a function that is named only by its address, if it can."""

    def lines_at(self, address: int) -> tuple[SourceLine, ...]:
        """The lines that are known without DWARF, innermost inlined function first."""
