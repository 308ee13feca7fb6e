"""The hash by which a recording knows its image again.

A guest's memory shows neither where the text begins nor what the file held in the pages that
Xen rewrote. It does show .eh_frame, so the hash covers the functions listed there. Where those
are only a small part of the code, it covers all the text in the file.
"""

import hashlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from symbolize.image import Image

Span = tuple[int, int]


def preferred_hash(image: "Image") -> str:
    functions = _loaded_functions(image)
    if image.from_memory or 2 * _size(functions) >= _size(image.text_ranges):
        return _digest(image, functions)
    return _digest(image, image.text_ranges)


def hash_of_functions(image: "Image") -> str | None:
    functions = _loaded_functions(image)
    return _digest(image, functions) if functions else None


def _loaded_functions(image: "Image") -> list[Span]:
    """What .eh_frame covers, cut so that no byte comes twice."""
    from symbolize.unwind.entries import function_bounds

    spans, covered = [], 0
    for start, end in zip(*function_bounds(image, loaded_only=True), strict=True):
        if start >= covered:
            spans.append((start, end))
            covered = end
    return spans


def _size(spans: Iterable[Span]) -> int:
    return sum(end - start for start, end in spans)


def _digest(image: "Image", spans: list[Span]) -> str:
    digest = hashlib.sha256()
    base, window = 0, memoryview(b"")
    for start, end in spans:
        if end > base + len(window):
            base, window = start, memoryview(image.read(start, max(end - start, 1 << 20)))
        digest.update(b"%x:" % start)
        digest.update(window[start - base : end - base])
    return digest.hexdigest()
