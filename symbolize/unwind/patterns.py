"""Recognises hand-written code by its bytes, so that a stripped image is treated like any other."""

import itertools
import re
from collections.abc import Iterable, Iterator

from symbolize.unwind.frame_rule import FrameRule, RuleSpan
from symbolize.unwind.rows import Layer

# Each step is some code, in hex with `..` for any byte, and the frame while it is about to run.
# With None the CFI stands.
Step = tuple[str, FrameRule | None]

# Far more than real code has. It bounds the memory that a hostile image takes.
_MAX_SPANS = 1 << 19


class CodePattern:
    def __init__(self, *steps: Step) -> None:
        self._steps = steps
        codes = " ".join(code for code, _ in steps).split()
        self._bytes = [None if code == ".." else bytes.fromhex(code) for code in codes]
        # A plain search for the longest fixed run is many times faster than a regular expression.
        marks = "".join("x" if byte else "." for byte in self._bytes)
        run = max(re.finditer("x+", marks), key=lambda found: len(found[0]))
        self._anchor_offset = run.start()
        self._anchor = b"".join(byte for byte in self._bytes[run.start() : run.end()] if byte)
        self._rest = [
            (index, byte[0])
            for index, byte in enumerate(self._bytes)
            if byte and not run.start() <= index < run.end()
        ]

    def places(self, text: bytes, start: int, end: int) -> Iterator[int]:
        """The offsets at which the pattern lies within text[start:end]."""
        position = max(start, 0) + self._anchor_offset
        last = min(end, len(text)) - len(self._bytes)
        while (position := text.find(self._anchor, position, end)) >= 0:
            place = position - self._anchor_offset
            if place <= last and all(text[place + index] == byte for index, byte in self._rest):
                yield place
            position += 1

    def spans(self, text: bytes, start: int, end: int) -> Iterator[RuleSpan]:
        """The frames of every copy of the pattern, by offset in the text."""
        sizes = [(len(code.split()), frame) for code, frame in self._steps]
        for place in self.places(text, start, end):
            for size, frame in sizes:
                if frame:
                    yield RuleSpan(place, place + size, frame)
                place += size


def layer_of(spans: Iterable[RuleSpan], like: Layer) -> Layer:
    """The spans as a new layer for the same text as `like`."""
    layer = like.empty_like()
    numbers: dict[FrameRule, int] = {}
    for start, end, frame in sorted(itertools.islice(spans, _MAX_SPANS), key=lambda s: s.start):
        if frame not in numbers:
            numbers[frame] = layer.pool.number_of(frame)
        layer.add(layer.start + start, layer.start + end, numbers[frame])
    return layer
