"""The flat table that the walker reads, built from an image before sampling starts."""

from typing import NamedTuple

from symbolize.image import Image
from symbolize.unwind import ocaml_code, roots
from symbolize.unwind.cfi import interpret
from symbolize.unwind.entries import frame_sections
from symbolize.unwind.frame import Span
from symbolize.unwind.ocaml_bounds import shared_bounds_calls
from symbolize.unwind.ocaml_runtime import find_runtime, runtime_spans
from symbolize.unwind.rows import Layer, RulePool
from symbolize.unwind.sources import Sources, read_sources
from symbolize.unwind.stubs import layer_of

_LONGEST_PADDING = 15

Functions = list[tuple[int, int, int]]  # as `Entries.functions` gives them


class UnwindTable(NamedTuple):
    """All that a walk needs of an image. It can be pickled; a `Walker` checks it before use."""

    start: int  # link-time address of the text
    image_size: int  # from there to the end of the data
    zero_is_root: bool  # whether a return address of 0 ends a complete stack
    text: bytes  # to see whether a return address follows a call
    rows: bytes  # see rows.py
    rules: bytes  # see rule.pxd


def build_table(image: Image) -> UnwindTable:
    return table_from(read_sources(image))


def table_from(sources: Sources) -> UnwindTable:
    layer, functions = cfi_rows(sources)
    gaps = layer.gaps(_LONGEST_PADDING + 1)
    layer = _add_roots(layer, sources, functions, gaps)
    layer = _correct_ocaml(layer, sources, functions)
    return UnwindTable(
        start=sources.start,
        image_size=sources.image_size,
        zero_is_root=roots.threads_return_to_zero(sources.text, gaps),
        text=sources.text,
        rows=layer.to_bytes(),
        rules=layer.pool.to_bytes(),
    )


def cfi_rows(sources: Sources) -> tuple[Layer, Functions]:
    """What the CFI says, right or wrong, and the functions that it covers."""
    layer = Layer(RulePool(), sources.start, sources.start + len(sources.text))
    functions: Functions = []
    for entries in frame_sections(sources.debug_frame, sources.eh_frame):
        listed = entries.functions()
        rows = layer.blank()
        interpret(entries, listed, rows)
        layer = layer.under(rows)
        functions += listed
    return layer, sorted(functions)


def _add_roots(
    cfi: Layer, sources: Sources, functions: Functions, gaps: list[tuple[int, int]]
) -> Layer:
    layer = layer_of(roots.starter_spans(sources.text, gaps), cfi).under(cfi)
    if sources.entry is None:
        return layer
    entry = sources.entry - sources.start
    if not cfi.number_at(sources.entry):
        return layer_of(roots.boot_spans(sources.text, entry), cfi).under(layer)
    if sources.position_independent:  # a library's entry point may be any function
        return layer
    # An entry point written in C, as in Solo5's hvt and spt, has the CFI of a called function.
    ends = [end - sources.start for start, end, _ in functions if start == sources.entry]
    return layer.under(layer_of([Span(entry, end, roots.ROOT) for end in ends], cfi))


def _correct_ocaml(cfi: Layer, sources: Sources, functions: Functions) -> Layer:
    text = sources.text
    runtime = find_runtime(text)
    if not runtime:
        return cfi
    fixes = ocaml_code.stack_growth_rows(cfi, text, functions)
    if runtime.frame_pointers:
        fixes = fixes.under(ocaml_code.epilogue_rows(cfi, text))
    described, sizes = sources.frame_sizes()
    fixes = fixes.under(ocaml_code.frame_table_rows(cfi, text, described, sizes))
    fixes = fixes.under(layer_of(shared_bounds_calls(sources, functions, described), cfi))
    return cfi.under(fixes.under(layer_of(runtime_spans(text, runtime), cfi)))
