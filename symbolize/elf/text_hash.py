"""The hash by which a recording knows its image again.

A guest's memory shows neither where the text begins nor what the file held in the pages that
Xen rewrote. It does show .eh_frame, so the hash covers the functions listed there. Where those
are only a small part of the code, it covers all the text in the file.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence

Span = tuple[int, int]


def covers_most(functions: list[Span], text: list[Span]) -> bool:
    return 2 * _size(functions) >= _size(text)


def without_overlaps(starts: Sequence[int], ends: Sequence[int]) -> list[Span]:
    spans, covered = [], 0
    for start, end in zip(starts, ends, strict=True):
        if start >= covered:
            spans.append((start, end))
            covered = end
    return spans


def _size(spans: Iterable[Span]) -> int:
    return sum(end - start for start, end in spans)


def hash_spans(read: Callable[[int, int], bytes], spans: list[Span]) -> str:
    digest = hashlib.sha256()
    base, chunk = 0, memoryview(b"")
    for start, end in spans:
        if end > base + len(chunk):
            base, chunk = start, memoryview(read(start, max(end - start, 1 << 20)))
        digest.update(b"%x:" % start)
        digest.update(chunk[start - base : end - base])
    return digest.hexdigest()
