"""All that an unwind table is built from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from symbolize.errors import ImageError
from symbolize.image import Image, Section
from symbolize.ocaml.frametable import read_frame_table

LARGEST_TEXT = 1 << 29
# Code this far from the main range gets no rules, so a small file cannot ask for a huge table.
_FARTHEST = 16 << 20

FrameSizes = tuple[Sequence[int], Sequence[int]]  # OCaml's return addresses, sorted, and sizes


class Sources(NamedTuple):
    start: int  # link-time address of the text
    text: bytes
    eh_frame: Section | None = None
    debug_frame: Section | None = None
    entry: int | None = None
    position_independent: bool = False
    image_size: int = 0  # from the start of the text to the end of the data
    frame_sizes: Callable[[], FrameSizes] = lambda: ((), ())  # asked only of an OCaml image


def read_sources(image: Image) -> Sources:
    def frame_sizes() -> FrameSizes:
        table = read_frame_table(image)
        return (table.return_addresses, table.frame_sizes) if table else ((), ())

    start, text = _read_text(image)
    end = max(segment.address + segment.file_size for segment in image.segments)
    return Sources(
        start=start,
        text=text,
        eh_frame=image.section(".eh_frame"),
        debug_frame=image.section(".debug_frame"),
        entry=image.entry if 0 <= image.entry - start < len(text) else None,
        position_independent=image.position_independent,
        image_size=min(end - start, 2**32),
        frame_sizes=frame_sizes,
    )


def _read_text(image: Image) -> tuple[int, bytes]:
    """All code as one piece, with zeros between its ranges."""
    first, last = max(image.text_ranges, key=lambda bounds: bounds[1] - bounds[0])
    ranges = [
        (low, high)
        for low, high in image.text_ranges
        if first - _FARTHEST <= low and high <= last + _FARTHEST
    ]
    start = position = ranges[0][0]
    end = ranges[-1][1]
    if end - start > LARGEST_TEXT or end >= 2**64:
        raise ImageError(
            f"the code of {image.path} spans {(end - start) >> 20} MiB up to {end:#x}; stacks can "
            f"be walked in at most {LARGEST_TEXT >> 20} MiB, so check that it is the right file"
        )
    parts = []
    for low, high in ranges:
        parts += [bytes(low - position), image.read(low, high - low).ljust(high - low, b"\0")]
        position = high
    return start, b"".join(parts)
