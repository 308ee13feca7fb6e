"""Searches an image's variables, as they are in a target's memory."""

import re
from collections.abc import Iterator

from symbolize.image import Image
from symbolize.words import PAGE_SIZE, ReadMemory

_MAX_SEARCHED = 16 << 20
_BLOCK = 1 << 16
# An image that was rebuilt from memory ends within its data, and the rest of that follows.
_MISSING_FROM_MEMORY = 2 << 20


def variables(image: Image, bias: int = 0) -> list[tuple[int, int]]:
    """The ranges of data and bss. Solo5's linker script gives the latter no permissions."""
    extra = _MISSING_FROM_MEMORY if image.from_memory else 0
    return [
        (segment.address + bias, segment.address + segment.memory_size + bias + extra)
        for segment in image.segments
        if segment.writable or segment.memory_size > segment.file_size
    ]


def blocks(image: Image, read: ReadMemory, bias: int = 0) -> Iterator[tuple[int, bytes]]:
    """The variables in aligned blocks, last first, since an allocator's are mostly in bss."""
    left = _MAX_SEARCHED
    for start, end in reversed(variables(image, bias)):
        start, end = start - start % PAGE_SIZE, min(end + -end % PAGE_SIZE, start + _MAX_SEARCHED)
        while end > start and left > 0:
            first = max(start, end - 1 - (end - 1) % _BLOCK)
            if content := read(first, end - first):
                yield first, content
            left, end = left - (end - first), first


def empty_bins(address: int, block: bytes) -> Iterator[int]:
    """Where a free list's two links both point to its head, which lies two words before them."""
    # The links share their upper bytes with the block, except in its first two words.
    upper = re.escape((address >> 16).to_bytes(6, "little"))
    starts = (
        found.start() - 2 for found in re.finditer(upper + b"(?=.." + upper + b")", block, re.S)
    )
    for offset in (0, 8, *starts):
        head = (address + offset - 16) % 2**64
        if offset % 8 == 0 and block.startswith(head.to_bytes(8, "little") * 2, offset):
            yield address + offset
