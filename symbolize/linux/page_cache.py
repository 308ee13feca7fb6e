"""Copies the parts of a file that a running kernel has in memory."""

from collections.abc import Iterator
from itertools import groupby

from symbolize.copied_memory import CopiedMemory
from symbolize.linux.layout import Layout
from symbolize.linux.mappings import MappedFile
from symbolize.words import PAGE_SIZE, ReadMemory, Words

_LOCKED = 1  # a page's flag, which is set while the disk fills it
_INTERNAL = 2  # the low bits of an entry that is a node, or that stands for a sibling
_SLOTS = 64
_MAX_SHIFT = 24
_MOST_READ = 128 << 20


def cached_pages(read: ReadMemory, layout: Layout, file: MappedFile, end: int) -> dict[int, bytes]:
    """Those of the first `end` pages that stayed in the cache while they were copied."""
    if not (layout["has_page_cache"] and layout["page_size"] and layout["xarray_count"] == _SLOTS):
        return {}
    before = _Cache(read, layout, file).addresses(end)
    pages: dict[int, bytes] = {}
    for _, group in groupby(enumerate(before.items()), lambda row: row[1][1] - row[0] * PAGE_SIZE):
        run = [pair for _, pair in group]
        if data := read(run[0][1], len(run) * PAGE_SIZE):
            pages |= {
                index: data[n * PAGE_SIZE : (n + 1) * PAGE_SIZE] for n, (index, _) in enumerate(run)
            }
    after = _Cache(read, layout, file).addresses(end)
    return {index: page for index, page in pages.items() if after.get(index) == before[index]}


class _Cache:
    def __init__(self, read: ReadMemory, layout: Layout, file: MappedFile) -> None:
        self._words = Words(CopiedMemory(read, _MOST_READ).read)
        self._at = layout
        self._file = file

    def addresses(self, end: int) -> dict[int, int]:
        """Where each page is in the kernel's map of all memory."""
        words, at, file = self._words, self._at, self._file
        if words.at(words.at(file.cache + at["cache_inode"]) + at["inode_number"]) != file.inode:
            return {}
        pages, memory = words.at(at["pages_base"]), words.at(at["memory_base"])
        heads = self._heads(words.at(file.cache + at["cache_root"]), range(end), None)
        found: dict[int, int] = {}
        # A folio has several pages, and one entry for them all.
        for head, group in groupby(heads, lambda pair: pair[1]):
            is_ready = not words.at(head + at["page_flags"]) & _LOCKED
            if is_ready and words.at(head + at["page_cache"]) == file.cache:
                start = memory + (head - pages) // at["page_size"] * PAGE_SIZE
                found |= {index: start + n * PAGE_SIZE for n, (index, _) in enumerate(group)}
        return found

    def _heads(self, entry: int, indexes: range, above: int | None) -> Iterator[tuple[int, int]]:
        """Each index with its folio. `above` is the shift of the node that has this entry."""
        if entry & 3 != _INTERNAL:
            if entry and not entry & 1:  # An odd one only records that a page was evicted.
                yield from ((index, entry) for index in (indexes[:1] if above is None else indexes))
            return
        node = entry - _INTERNAL
        shift = self._words.data(node + self._at["xarray_shift"], 1)[0]
        if node < PAGE_SIZE or shift > _MAX_SHIFT or (above is not None and shift != above - 6):
            return
        slots = self._words.many(node + self._at["xarray_slots"], _SLOTS)
        for number, slot in enumerate(slots):
            if part := indexes[number << shift : (number + 1) << shift]:
                is_sibling = slot & 3 == _INTERNAL and slot >> 2 < _SLOTS
                yield from self._heads(slots[slot >> 2] if is_sibling else slot, part, shift)
