"""Where an image's FDEs say that its functions begin and end. That survives `strip`."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from symbolize.elf.symbols import SymbolTable

if TYPE_CHECKING:
    from symbolize.image import Image

_ASTRAY_IN_ASSEMBLY = 0.001


class Bounds:
    """The frame sections are read on first use. With no image, nothing is known."""

    def __init__(self, image: "Image | None") -> None:
        self._image = image

    @cached_property
    def _columns(self) -> tuple[Sequence[int], Sequence[int]]:
        from symbolize.unwind.entries import function_bounds

        return function_bounds(self._image) if self._image else ((), ())

    @property
    def starts(self) -> Sequence[int]:
        return self._columns[0]

    def around(self, address: int) -> tuple[int, int] | None:
        """The start and the end of the function that holds `address`."""
        starts, ends = self._columns
        index = bisect_right(starts, address) - 1
        if index < 0 or address >= ends[index]:
            return None
        assert self._image is not None
        return (starts[index], ends[index]) if self._image.is_text(starts[index]) else None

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
        if self._image and (end := self._image.text_end(address)):
            limits.append(end)
        return limits

    def agree_with(self, table: SymbolTable) -> bool:
        """Whether the table may be of this build.

        In another build, symbols land inside functions at whose start there is none. The FDE of a
        signal trampoline rightly starts one byte early.
        """
        addresses = {table.addresses[index] for index in table.functions()}
        starts = [span[0] for address in addresses if (span := self.around(address))]
        astray = sum(start not in addresses and start + 1 not in addresses for start in starts)
        return astray <= _ASTRAY_IN_ASSEMBLY * len(starts)
