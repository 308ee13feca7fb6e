"""Where an image's FDEs say that its functions begin and end. That survives `strip`."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from symbolize.elf.symbols import SymbolTable

if TYPE_CHECKING:
    from symbolize.image import Image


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

    def limits_after(self, address: int) -> list[int]:
        """Places that a function starting at `address` cannot run past."""
        following = bisect_right(self.starts, address)
        limits = list(self.starts[following : following + 1])
        if span := self.around(address):
            limits.append(span[1])
        text = self._image.text_ranges if self._image else []
        return limits + [end for start, end in text if start <= address < end]

    def agree_with(self, table: SymbolTable, tolerance: float) -> bool:
        """Whether the table may be of this build. In another, symbols land inside functions.

        `tolerance` is the share that may do so anyway, as second entry points in assembly do.
        """
        addresses = {table.addresses[index] for index in table.functions}
        inside = [span[0] != address for address in addresses if (span := self.around(address))]
        return sum(inside) <= tolerance * len(inside)
