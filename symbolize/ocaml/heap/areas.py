"""Where the blocks of the heap lie: OCaml 4's chunks, or OCaml 5's pools and large blocks."""

from array import array
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from symbolize.errors import HeapError
from symbolize.ocaml.state import LARGE_WORDS, POOL_LISTS, POOL_WORDS, Runtime
from symbolize.words import PAGE_SIZE, WORD, Words

MAX_HEAP_SIZE = 15 << 30  # so that every word, and as many more things, have a 32-bit number

# The size of `heap_chunk_head` in 4.13 and 4.14. It starts with the address that malloc gave, a
# count, the chunk's size and the next chunk.
_CHUNK_HEADS = (6 * WORD, 7 * WORD)
_SMALLEST_CHUNK = 15 * PAGE_SIZE
_POOL_SIZE, _POOL_HEAD = 4096 * WORD, 4 * WORD
_SLOT_WORDS = (
    *(1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 17, 19, 22, 25),
    *(28, 32, 33, 37, 42, 47, 53, 59, 65, 73, 81, 89, 99, 108, 118, 128),
)
_LARGE_HEAD, _SMALLEST_LARGE = 2 * WORD, 129 * WORD
_MAX_CANDIDATES = 4096


class Area(NamedTuple):
    start: int
    end: int
    slot: int = 0
    """The bytes from one header to the next, or 0 if each block directly follows the last."""


class MinorHeap(NamedTuple):
    start: int
    end: int
    used_from: int
    """It fills downwards. Compiled code keeps this in a register, so there may be more below."""


class Areas:
    """`size` is the major heap's, as `Gc.stat` counts it. Together they fit in `max_size`."""

    def __init__(self, runtime: Runtime, words: Words, max_size: int) -> None:
        self._runtime, self._words = runtime, words
        self.max_size = min(max_size, MAX_HEAP_SIZE)
        self.size = 0
        self.minor = [self._minor_heap(state) for state in runtime.states]
        self._room = self.max_size
        self._major = array("Q")
        for heap in self.minor:
            self._take_room(heap.end - heap.start)
        found = self._chunks() if runtime.major_version == 4 else self._pools_and_large_blocks()
        for area in sorted(found):
            self._major.extend(area)
        if any(low[1] > high[0] for low, high in pairwise(self.extents())):
            raise HeapError("its parts overlap")

    def major(self) -> Iterator[Area]:
        numbers = iter(self._major)
        return map(Area, numbers, numbers, numbers)

    def extents(self) -> list[tuple[int, int]]:
        """Of both heaps, in rising order."""
        return sorted(area[:2] for areas in (self.minor, self.major()) for area in areas)

    def _field(self, state: int, name: str) -> int:
        return self._words.at(self._runtime.field(state, name))

    def _minor_heap(self, state: int) -> MinorHeap:
        fields = ("young_start", "young_end", "young_ptr")
        start, end, used_from = (self._field(state, name) for name in fields)
        _check_place(start, end)
        return MinorHeap(start, end, min(max(used_from - used_from % WORD, start), end))

    def _take_room(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise HeapError(f"it claims to be larger than {self.max_size >> 20:,} MiB")

    def _count(self, start: int, size: int) -> None:
        _check_place(start, start + size)
        self._take_room(size)
        self.size += size

    def _chunks(self) -> Iterator[Area]:
        """`caml_heap_start` is the variable from which as many chunks follow as the state says."""
        state = self._runtime.states[0]
        count = min(self._field(state, "stat_heap_chunks"), self.max_size // _SMALLEST_CHUNK)
        size = WORD * self._field(state, "stat_heap_wsz")
        starts = sorted(word for word in set(self._runtime.statics.words) if not word % PAGE_SIZE)
        budget = 8 * count + 2 * _MAX_CANDIDATES
        for start, head in ((start, head) for start in starts for head in _CHUNK_HEADS):
            chunks = list(islice(self._chunks_from(start, head), min(count + 1, budget)))
            budget -= len(chunks)
            if len(chunks) == count and sum(end - first for first, end, _ in chunks) == size:
                for chunk in chunks:
                    self._count(chunk.start, chunk.end - chunk.start)
                    yield chunk
                return
        raise HeapError("its chunks do not add up to the size that the runtime has counted")

    def _chunks_from(self, start: int, head: int) -> Iterator[Area]:
        while start:
            block, _, size, following = self._words.many(start - head, 4)
            if not (head <= start - block < 2 * PAGE_SIZE and size):
                return
            yield Area(start, start + size)
            start = following

    def _pools_and_large_blocks(self) -> Iterator[Area]:
        counted = 0
        for state in self._runtime.states:
            heap = self._field(state, "shared_heap")
            lists = self._words.many(heap, POOL_LISTS + 2)
            for number, first in enumerate(lists[:POOL_LISTS]):
                yield from self._pools(state, first, number % len(_SLOT_WORDS))
            for first in lists[POOL_LISTS:]:
                yield from self._large_blocks(state, first)
            counted += WORD * sum(self._words.at(heap + at) for at in (POOL_WORDS, LARGE_WORDS))
        # What is being swept is on no list.
        if abs(self.size - counted) > _POOL_SIZE + counted // 10:
            raise HeapError("its pools do not add up to the size that the runtime has counted")

    def _pools(self, state: int, first: int, size_class: int) -> Iterator[Area]:
        slot = WORD * _SLOT_WORDS[size_class]
        for pool in self._words.chain(first, 0, self.max_size // _POOL_SIZE):
            _, _, owner, own_class = self._words.many(pool, 4)
            if (owner, own_class & 0xFFFF_FFFF) != (state, size_class):
                raise HeapError("a pool is on the wrong list")
            self._count(pool, _POOL_SIZE)
            yield Area(
                pool + _POOL_HEAD + (_POOL_SIZE - _POOL_HEAD) % slot, pool + _POOL_SIZE, slot
            )

    def _large_blocks(self, state: int, first: int) -> Iterator[Area]:
        for block in self._words.chain(first, WORD, self.max_size // _SMALLEST_LARGE):
            owner, _, header = self._words.many(block, 3)
            size = WORD * ((header >> 10) + 1)
            if owner != state or size < _SMALLEST_LARGE:
                raise HeapError("a large block is on the wrong list")
            self._count(block, _LARGE_HEAD + size)
            yield Area(block + _LARGE_HEAD, block + _LARGE_HEAD + size, size)


def _check_place(start: int, end: int) -> None:
    if start % WORD or end % WORD or not PAGE_SIZE <= start < end < 2**64 - PAGE_SIZE:
        raise HeapError("a part of it is at an impossible address")
