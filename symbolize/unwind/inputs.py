"""All that an unwind table is built from."""

from typing import NamedTuple

from symbolize.elf.headers import SectionData
from symbolize.errors import ImageError
from symbolize.image import Image

MAX_TEXT_SIZE = 1 << 29
# Code this far from the main range gets no rules, so a small file cannot ask for a huge table.
_MAX_DISTANCE = 16 << 20


class TableInputs(NamedTuple):
    start: int  # link-time address of the text
    text: bytes
    eh_frame: SectionData | None = None
    debug_frame: SectionData | None = None
    entry: int | None = None
    position_independent: bool = False
    image_size: int = 0  # from the start of the text to the end of the data


def read_inputs(image: Image) -> TableInputs:
    start, text = _read_text(image)
    end = max(segment.address + segment.file_size for segment in image.segments)
    return TableInputs(
        start=start,
        text=text,
        eh_frame=image.section(".eh_frame"),
        debug_frame=image.section(".debug_frame"),
        entry=image.entry if 0 <= image.entry - start < len(text) else None,
        position_independent=image.position_independent,
        image_size=min(end - start, 2**32),
    )


def _read_text(image: Image) -> tuple[int, bytes]:
    """All code as one piece, with zeros between its ranges."""
    first, last = max(image.text_ranges, key=lambda bounds: bounds[1] - bounds[0])
    ranges = [
        (low, high)
        for low, high in image.text_ranges
        if first - _MAX_DISTANCE <= low and high <= last + _MAX_DISTANCE
    ]
    start = position = ranges[0][0]
    end = ranges[-1][1]
    if end - start > MAX_TEXT_SIZE or end >= 2**64:
        raise ImageError(
            f"the code of {image.path} spans {(end - start) >> 20} MiB up to {end:#x}; stacks can "
            f"be walked in at most {MAX_TEXT_SIZE >> 20} MiB, so check that it is the right file"
        )
    parts = []
    for low, high in ranges:
        parts += [bytes(low - position), image.read(low, high - low).ljust(high - low, b"\0")]
        position = high
    return start, b"".join(parts)
