"""Where an image's FDEs say that its functions begin and end. That survives `strip`."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property

from symbolize.dwarf.frame_section import function_bounds
from symbolize.elf.headers import SectionData
from symbolize.elf.symbols import SymbolTable

_MAX_MISPLACED = 0.001  # of the symbols, since assembly may have some inside a function


class Bounds:
    """The frame sections are read on first use. The two functions are methods of an `Image`."""

    def __init__(
        self,
        read_section: Callable[[str], SectionData | None],
        text_end: Callable[[int], int | None],
    ) -> None:
        self._read_section = read_section
        self._text_end = text_end

    @classmethod
    def unknown(cls) -> "Bounds":
        return cls(lambda name: None, lambda address: None)

    @cached_property
    def _columns(self) -> tuple[Sequence[int], Sequence[int]]:
        return function_bounds(self._read_section(".debug_frame"), self._read_section(".eh_frame"))

    @property
    def starts(self) -> Sequence[int]:
        return self._columns[0]

    @property
    def ends(self) -> Sequence[int]:
        return self._columns[1]

    def around(self, address: int) -> tuple[int, int] | None:
        """The start and the end of the function that holds `address`."""
        starts, ends = self._columns
        index = bisect_right(starts, address) - 1
        if index < 0 or address >= ends[index]:
            return None
        return None if self._text_end(starts[index]) is None else (starts[index], ends[index])

    def between(self, first: int, last: int) -> list[tuple[int, int]]:
        """The functions from the one that holds `first` to the one that holds `last`."""
        low, high = (bisect_right(self.starts, address) for address in (first, last))
        return list(filter(None, map(self.around, self.starts[max(low - 1, 0) : high])))

    def limits_after(self, address: int) -> list[int]:
        """Places that a function starting at `address` cannot run past."""
        following = bisect_right(self.starts, address)
        limits = list(self.starts[following : following + 1])
        if span := self.around(address):
            limits.append(span[1])
        if end := self._text_end(address):
            limits.append(end)
        return limits

    def agree_with(self, table: SymbolTable) -> bool:
        """Whether the table may be of this build.

        In another build, symbols land inside functions at whose start there is none. The FDE of a
        signal trampoline rightly starts one byte early.
        """
        addresses = {table.addresses[index] for index in table.functions()}
        starts = [span[0] for address in addresses if (span := self.around(address))]
        misplaced = sum(start not in addresses and start + 1 not in addresses for start in starts)
        return misplaced <= _MAX_MISPLACED * len(starts)
