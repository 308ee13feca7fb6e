# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
# mypy: disable-error-code="attr-defined, has-type"
"""Tells which values are blocks of the heap, and reads those blocks.

The words of the heap's pages are numbered in rising order, which gives each a 32-bit *position*.
A block is known by the position of its first field, and 0 stands for no block. Its header is the
word before: the number of fields, then two bits of colour, then 8 bits of tag.
"""

from array import array

import cython
from cython.cimports.libc.stdint import uint32_t, uint64_t
from cython.cimports.symbolize.ocaml.heap.blocks import (
    CLOSURE_TAG,
    CUSTOM_TAG,
    INFIX_TAG,
    count_bits,
    prefetch,
)
from cython.cimports.symbolize.sorted_words import last_up_to

from symbolize.errors import HeapError
from symbolize.ocaml.heap.areas import MAX_HEAP_SIZE, Areas
from symbolize.ocaml.heap.columns import zeros
from symbolize.ocaml.state import Runtime
from symbolize.unwind.memory import Memory

_PAGE_SIZE = 4096
_FREE_COLOUR = cython.declare(uint64_t, 2)  # blue, in OCaml 4
_MAX_YOUNG_FIELDS = cython.declare(uint64_t, 256)


class Blocks:
    """`allocated` is the bytes of the major heap that are not free, whether or not they are live.

    `customs` lists the custom blocks of both heaps in the same way.
    """

    def __init__(self, memory: Memory, areas: Areas, runtime: Runtime) -> None:
        self.memory, self.ocaml_5 = memory, runtime.major_version == 5
        self.generated_end = min(runtime.frames.generated_end + runtime.bias, 2**64 - 1)
        self.allocated, self.customs = 0, array("I")
        self._promoted = {}  # type: dict[int, int]
        self._number_words(areas.extents())
        self._starts, self._young = zeros("Q", self.positions >> 6), zeros("Q", self.positions >> 6)
        for start, end, slot in areas.major():
            self._sweep(start, end, slot)
        for start, end, used_from in areas.minor:
            self._sweep_minor(start, end, used_from)
        self._any_promoted = bool(self._promoted)
        self._ranks = zeros("I", self.positions >> 6)
        group: uint32_t
        for group in range(self.positions >> 6):
            self._ranks[group] = self.count
            self.count += count_bits(self._starts[group])

    def _number_words(self, extents: list[tuple[int, int]]) -> None:
        """A span is a run of pages. Page 0 is none of the heap's, and is never looked up."""
        starts, ends, positions, pages = array("Q"), array("Q"), array("I"), array("Q", [0])
        for start, end in extents:
            first, last = start - start % _PAGE_SIZE, end + -end % _PAGE_SIZE
            if not ends or first > ends[len(ends) - 1]:
                starts.append(first)
                ends.append(first)
                positions.append(len(pages) << 9)
            pages.extend(range(ends.pop(), last, _PAGE_SIZE))
            ends.append(last)
            if len(pages) * _PAGE_SIZE > MAX_HEAP_SIZE:
                raise HeapError(f"it is spread over more than {MAX_HEAP_SIZE >> 30} GiB")
        self._span_starts, self._span_ends, self._span_positions = starts, ends, positions
        self._page_addresses = pages
        self._pages = zeros("Q", len(pages))
        self.positions = len(pages) << 9

    def find(self, value: uint64_t) -> uint32_t:
        """The block that a value points to, or into if that is one closure among several."""
        position: uint32_t = self.position(value)
        if not position:
            return 0
        young: cython.bint = self.is_young(position)
        if young or not self._is_start(position):
            header: uint64_t = self.word(position - 1)
            if header & 255 == INFIX_TAG and header >> 10 < position:
                position -= header >> 10
                if not self._is_start(position):
                    return 0
                position = self._young_block(position) if self.is_young(position) else position
                return position if position and self.tag(position) == CLOSURE_TAG else 0
            return self._young_block(position) if young else 0
        return position

    def field(self, block: uint32_t, index: uint32_t) -> uint64_t:
        """`index` must be below the block's size."""
        if self._any_promoted and index:
            # A block is promoted with only its first field. The others are copied later.
            block = self._promoted.get(block, block)
        return self.word(block + index)

    def size(self, block: uint32_t) -> uint32_t:
        """The number of fields."""
        return self.word(block - 1) >> 10

    def tag(self, block: uint32_t) -> cython.int:
        return self.word(block - 1) & 255

    def index(self, block: uint32_t) -> uint32_t:
        """A number below `count` that no other block has."""
        below: uint64_t = (cython.cast(uint64_t, 1) << (block & 63)) - 1
        return self._ranks[block >> 6] + count_bits(self._starts[block >> 6] & below)

    def address(self, block: uint32_t) -> int:
        return self._page_addresses[min(block, self.positions - 1) >> 9] + 8 * (block & 511)

    def is_young(self, block: uint32_t) -> cython.bint:
        return self._young[block >> 6] >> (block & 63) & 1

    def position(self, address: uint64_t) -> uint32_t:
        """0 for a number, or for an address outside the heap's pages."""
        if address & 7:
            return 0
        span: cython.Py_ssize_t = self._last_span
        if not self._span_starts[span] <= address < self._span_ends[span]:
            span = last_up_to(cython.address(self._span_starts[0]), len(self._span_starts), address)
            if not self._span_starts[span] <= address < self._span_ends[span]:
                return 0
            self._last_span = span
        return self._span_positions[span] + ((address - self._span_starts[span]) >> 3)

    def word(self, position: uint32_t) -> uint64_t:
        """Pages are fetched when they are first read, so the inside of a long string never is."""
        if position >= self.positions:
            return 0
        page: uint32_t = position >> 9
        if not self._pages[page] and page:
            self._pages[page] = cython.cast(uint64_t, self.memory.page(self._page_addresses[page]))
        words = cython.cast(cython.pointer[uint64_t], self._pages[page])
        return words[position & 511] if words else 0

    def read_ahead(self, position: uint32_t) -> cython.void:
        """Asks the CPU for all that will be read of a block here, and does not wait for it."""
        if 0 < position < self.positions:
            words = cython.cast(cython.pointer[uint64_t], self._pages[position >> 9])
            prefetch(words + (position & 511) - 1)
            prefetch(words + (position & 511) + 2)
            prefetch(cython.address(self._starts[position >> 6]))
            prefetch(cython.address(self._ranks[position >> 6]))

    def _is_start(self, position: uint32_t) -> cython.bint:
        return self._starts[position >> 6] >> (position & 63) & 1

    def _mark(self, position: uint32_t) -> cython.void:
        self._starts[position >> 6] |= cython.cast(uint64_t, 1) << (position & 63)

    def _young_block(self, position: uint32_t) -> uint32_t:
        header: uint64_t = self.word(position - 1)
        if not header:
            return self._promoted_to(position)
        fields: uint64_t = header >> 10
        if not 0 < fields <= _MAX_YOUNG_FIELDS or position + fields > self.positions:
            return 0
        return position if self.is_young(position + fields - 1) else 0

    def _promoted_to(self, position: uint32_t) -> uint32_t:
        """A minor collection clears the header, and leaves the new address in the first field."""
        block: uint32_t = self.position(self.word(position))
        return block if self._is_start(block) and not self.is_young(block) else 0

    def _sweep(self, start: uint64_t, end: uint64_t, slot: uint64_t) -> cython.void:
        at: uint64_t = self.position(start)
        last: uint64_t = at + ((end - start) >> 3)
        while at < last:
            header: uint64_t = self.word(at)
            words: uint64_t = (header >> 10) + 1
            step: uint64_t = slot >> 3 or words
            if words > step or step > last - at:
                raise HeapError("a block is larger than its place")
            if not header and not self._pages[at >> 9]:
                raise HeapError("a part of it is missing from the snapshot")
            if words > 1 and (self.ocaml_5 or header >> 8 & 3 != _FREE_COLOUR):
                self._mark(at + 1)
                self.allocated += words << 3
                if header & 255 == CUSTOM_TAG:
                    self.customs.append(at + 1)
            at += step

    def _sweep_minor(self, start: uint64_t, end: uint64_t, used_from: uint64_t) -> cython.void:
        first: uint32_t = self.position(start)
        last: uint32_t = first + ((end - start) >> 3)
        at: uint32_t
        # Where its newest block begins is not known, so any word may be a start.
        for at in range(first + 1, last):
            self._mark(at)
            self._young[at >> 6] |= cython.cast(uint64_t, 1) << (at & 63)
        promoted, customs = {}, array("I")
        at = first + ((used_from - start) >> 3)
        while at + 1 < last:
            block: uint32_t = self._young_block(at + 1)
            if not block:  # it stopped in the middle of an allocation
                return
            if block != at + 1:
                promoted[block] = at + 1
            elif self.tag(block) == CUSTOM_TAG:
                customs.append(block)
            at += min(self.size(block), last - at) + 1
        self._promoted.update(promoted)
        self.customs.extend(customs)
