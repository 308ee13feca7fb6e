"""The allocator of ocaml-solo5: dlmalloc over one stretch of memory, which grows to the stack."""

from array import array
from collections.abc import Iterator
from typing import NamedTuple

from symbolize.allocators.statics import blocks, empty_bins
from symbolize.image import Image
from symbolize.words import ReadMemory

STACK_SIZE = 1 << 20
"""What ocaml-solo5 keeps free for the C stack, at the end of the memory."""

# Words of `struct malloc_state`. The first bin is for chunks of no size, so it is always empty.
_TOP_SIZE, _LEAST_ADDRESS, _FIRST_BIN_LINKS = 2, 3, 11
_FOOTPRINT, _SEGMENT_BASE, _NEXT_SEGMENT, _IN_USE = 107, 111, 113, 117
_STATE_SIZE = 8 * (_IN_USE + 1)
_MAX_CANDIDATES = 256
_NEIGHBOURS = 4


class Dlmalloc(NamedTuple):
    state: int
    start: int
    memory_end: int
    """Where the C stack starts."""

    def end(self, read: ReadMemory) -> int | None:
        """Up to where the heap has grown."""
        words = _words(read, self.state, _STATE_SIZE)
        return self.start + words[_FOOTPRINT] if words else None

    @property
    def limit(self) -> int:
        """The most that it can ever hand out, in bytes."""
        return self.memory_end - STACK_SIZE - self.start

    def usage(self, read: ReadMemory) -> tuple[int, int] | None:
        """The bytes in use, without and with the holes. Old releases know only the second."""
        if not (words := _words(read, self.state, _STATE_SIZE)):
            return None
        extent = max(words[_FOOTPRINT] - words[_TOP_SIZE], 0)
        return words[_IN_USE] if 0 < words[_IN_USE] <= words[_FOOTPRINT] else extent, extent


def find_dlmalloc(image: Image, read: ReadMemory) -> Dlmalloc | None:
    if image.position_independent:
        return None
    for address, block in blocks(image, read):
        for links, _ in zip(empty_bins(address, block), range(_MAX_CANDIDATES), strict=False):
            state = links - 8 * _FIRST_BIN_LINKS
            words = _words(read, state, _STATE_SIZE)
            if not words or words[_NEXT_SEGMENT] or not words[_FOOTPRINT]:
                continue
            if state < words[_LEAST_ADDRESS] == words[_SEGMENT_BASE]:
                start = words[_SEGMENT_BASE]
                end = next(_memory_ends(image, read, start), None)
                return Dlmalloc(state, start, end) if end else None
    return None


def _memory_ends(image: Image, read: ReadMemory, start: int) -> Iterator[int]:
    """`sbrk` has its start, its break, its end and the stack's size side by side, in any order."""
    wanted = start.to_bytes(8, "little")
    for address, block in blocks(image, read):
        offset = -1
        for _ in range(_MAX_CANDIDATES):
            if (offset := block.find(wanted, offset + 1)) < 0:
                break
            near = _words(read, address + offset - 8 * _NEIGHBOURS, 8 * (2 * _NEIGHBOURS + 1))
            ends = [word for word in near or () if start + STACK_SIZE < word <= 1 << 32]
            if near and STACK_SIZE in near and ends:
                yield max(ends)


def _words(read: ReadMemory, address: int, size: int) -> "array[int] | None":
    content = read(address, size)
    return array("Q", content) if content else None
