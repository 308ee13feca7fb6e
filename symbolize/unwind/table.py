"""The flat table that the walker reads, built from an image before sampling starts."""

import struct
from typing import NamedTuple

from symbolize.errors import ImageError
from symbolize.image import Image
from symbolize.unwind.cfi import interpret
from symbolize.unwind.entries import frame_sections
from symbolize.unwind.rows import Layer, RulePool

LARGEST_TEXT = 1 << 29
_HEADER = struct.Struct("<5Q")


class UnwindTable(NamedTuple):
    """All that a walk needs of an image. A `Walker` checks it before use."""

    start: int  # link-time address of the text
    image_size: int  # from there to the end of the data
    text: bytes  # to see whether a return address follows a call
    rows: bytes
    rules: bytes

    def to_bytes(self) -> bytes:
        parts = (self.text, self.rows, self.rules)
        return b"".join((_HEADER.pack(self.start, self.image_size, *map(len, parts)), *parts))

    @classmethod
    def from_bytes(cls, content: bytes) -> "UnwindTable":
        start, image_size, *sizes = _HEADER.unpack_from(content.ljust(_HEADER.size))
        if _HEADER.size + sum(sizes) != len(content):
            raise ImageError("an unwind table is cut short; build it again from its image")
        rows = _HEADER.size + sizes[0]
        rules = rows + sizes[1]
        text = content[_HEADER.size : rows]
        return cls(start, image_size, text, content[rows:rules], content[rules:])


def build_table(image: Image) -> UnwindTable:
    start, text = _read_text(image)
    layer = Layer(RulePool(), start, start + len(text))
    for entries in frame_sections(image):
        rows = layer.blank()
        interpret(entries, entries.functions(), rows)
        layer = layer.under(rows)
    image_end = max(segment.address + segment.file_size for segment in image.segments)
    return UnwindTable(start, image_end - start, text, layer.to_bytes(), layer.pool.to_bytes())


def _read_text(image: Image) -> tuple[int, bytes]:
    """All code as one piece, with zeros between its ranges."""
    start = position = image.text_ranges[0][0]
    end = image.text_ranges[-1][1]
    if end - start > LARGEST_TEXT or end >= 2**64:
        raise ImageError(
            f"the code of {image.path} spans {(end - start) >> 20} MiB up to {end:#x}; stacks can "
            f"be walked in at most {LARGEST_TEXT >> 20} MiB, so check that it is the right file"
        )
    parts = []
    for low, high in image.text_ranges:
        parts += [bytes(low - position), image.read(low, high - low).ljust(high - low, b"\0")]
        position = high
    return start, b"".join(parts)
