"""The flat table that the walker reads, built from an image before sampling starts."""

import struct
from typing import NamedTuple

from symbolize.errors import ImageError
from symbolize.image import Image
from symbolize.ocaml.frametable import read_frame_table
from symbolize.unwind import ocaml_code, roots
from symbolize.unwind.cfi import interpret
from symbolize.unwind.entries import frame_sections
from symbolize.unwind.frame import Span
from symbolize.unwind.ocaml_runtime import find_runtime, runtime_spans
from symbolize.unwind.rows import Layer, RulePool
from symbolize.unwind.stubs import layer_of

LARGEST_TEXT = 1 << 29
_HEADER = struct.Struct("<QQ?QQQ")
_LONGEST_PADDING = 15


class UnwindTable(NamedTuple):
    """All that a walk needs of an image. A `Walker` checks it before use."""

    start: int  # link-time address of the text
    image_size: int  # from there to the end of the data
    zero_is_root: bool  # whether a return address of 0 ends a complete stack
    text: bytes  # to see whether a return address follows a call
    rows: bytes
    rules: bytes

    def to_bytes(self) -> bytes:
        parts = (self.text, self.rows, self.rules)
        header = _HEADER.pack(self.start, self.image_size, self.zero_is_root, *map(len, parts))
        return b"".join((header, *parts))

    @classmethod
    def from_bytes(cls, content: bytes) -> "UnwindTable":
        start, image_size, zero_is_root, *sizes = _HEADER.unpack_from(content.ljust(_HEADER.size))
        if _HEADER.size + sum(sizes) != len(content):
            raise ImageError("an unwind table is cut short; build it again from its image")
        rows = _HEADER.size + sizes[0]
        rules = rows + sizes[1]
        text = content[_HEADER.size : rows]
        return cls(start, image_size, zero_is_root, text, content[rows:rules], content[rules:])


def build_table(image: Image) -> UnwindTable:
    start, text = _read_text(image)
    layer = Layer(RulePool(), start, start + len(text))
    functions: list[tuple[int, int, int]] = []
    for entries in frame_sections(image):
        listed = entries.functions()
        rows = layer.blank()
        interpret(entries, listed, rows)
        layer = layer.under(rows)
        functions += listed
    gaps = layer.gaps(_LONGEST_PADDING + 1)
    layer = _add_roots(layer, image, text, functions, gaps)
    layer = _correct_ocaml(layer, image, text, sorted(functions))
    return UnwindTable(
        start=start,
        image_size=min(max(s.address + s.file_size for s in image.segments) - start, 2**32),
        zero_is_root=roots.threads_return_to_zero(text, gaps),
        text=text,
        rows=layer.to_bytes(),
        rules=layer.pool.to_bytes(),
    )


def _add_roots(
    cfi: Layer,
    image: Image,
    text: bytes,
    functions: list[tuple[int, int, int]],
    gaps: list[tuple[int, int]],
) -> Layer:
    spans = list(roots.starter_spans(text, gaps))
    entry = image.entry - cfi.start
    if 0 <= entry < len(text) and not cfi.number_at(image.entry):
        spans += roots.boot_spans(text, entry)
    layer = layer_of(spans, cfi).under(cfi)
    if image.position_independent or not 0 <= entry < len(text):
        return layer  # a library's entry point may be any function
    # An entry point written in C, as in Solo5's hvt and spt, has the CFI of a called function.
    ends = [end - cfi.start for start, end, _ in functions if start == image.entry]
    return layer.under(layer_of([Span(entry, end, roots.ROOT) for end in ends], cfi))


def _correct_ocaml(
    cfi: Layer, image: Image, text: bytes, functions: list[tuple[int, int, int]]
) -> Layer:
    runtime = find_runtime(text)
    if not runtime:
        return cfi
    fixes = ocaml_code.stack_growth_rows(cfi, text, functions)
    if runtime.frame_pointers:
        fixes = fixes.under(ocaml_code.epilogue_rows(cfi, text))
    if table := read_frame_table(image):
        calls = ocaml_code.frame_table_rows(cfi, text, table.return_addresses, table.frame_sizes)
        fixes = fixes.under(calls)
    return cfi.under(fixes.under(layer_of(runtime_spans(text, runtime), cfi)))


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
