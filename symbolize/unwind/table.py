"""The flat table that the walker reads, built from an image before sampling starts."""

from typing import NamedTuple, Protocol

from symbolize.dwarf.frame_section import frame_sections
from symbolize.unwind.cfi import interpret
from symbolize.unwind.frame_rule import RuleSpan
from symbolize.unwind.inputs import TableInputs
from symbolize.unwind.patterns import layer_of
from symbolize.unwind.rows import Layer, RulePool
from symbolize.unwind.search import Search
from symbolize.unwind.x86_64 import roots

_LONGEST_PADDING = 15

Functions = list[tuple[int, int, int]]  # as `FrameSection.functions` gives them


class UnwindTable(NamedTuple):
    """All that a walk needs of an image. It can be pickled; a `Walker` checks it before use."""

    start: int  # link-time address of the text
    image_size: int  # from there to the end of the data
    zero_is_root: bool  # whether a return address of 0 ends a complete stack
    text: bytes  # to see whether a return address follows a call
    rows: bytes  # see rows.py
    rules: bytes  # see rule.pxd
    search: type[Search]


class Corrections(Protocol):
    """What a runtime adds to a table."""

    search: type[Search]

    def apply(self, cfi: Layer, inputs: TableInputs, functions: Functions) -> Layer:
        """The rules, with the runtime's own wherever these are wrong or missing."""


def table_from(inputs: TableInputs, corrections: Corrections) -> UnwindTable:
    layer, functions = cfi_rows(inputs)
    gaps = layer.gaps(_LONGEST_PADDING + 1)
    layer = _add_roots(layer, inputs, functions, gaps)
    layer = corrections.apply(layer, inputs, functions)
    return UnwindTable(
        start=inputs.start,
        image_size=inputs.image_size,
        zero_is_root=roots.threads_return_to_zero(inputs.text, gaps),
        text=inputs.text,
        rows=layer.to_bytes(),
        rules=layer.pool.to_bytes(),
        search=corrections.search,
    )


def cfi_rows(inputs: TableInputs) -> tuple[Layer, Functions]:
    """What the CFI says, right or wrong, and the functions that it covers."""
    layer = Layer(RulePool(), inputs.start, inputs.start + len(inputs.text))
    functions: Functions = []
    for section in frame_sections(inputs.debug_frame, inputs.eh_frame):
        listed = [f for f in section.functions() if f[1] > layer.start and f[0] < layer.end]
        rows = layer.empty_like()
        interpret(section, listed, rows)
        layer = layer.overlaid(rows)
        functions += listed
    return layer, sorted(functions)


def _add_roots(
    cfi: Layer, inputs: TableInputs, functions: Functions, gaps: list[tuple[int, int]]
) -> Layer:
    layer = layer_of(roots.thread_start_spans(inputs.text, gaps), cfi).overlaid(cfi)
    layer = layer.overlaid(layer_of(roots.linux_thread_start_spans(inputs.text), cfi))
    if inputs.entry is None:
        return layer
    entry = inputs.entry - inputs.start
    if not cfi.number_at(inputs.entry):
        return layer_of(roots.boot_spans(inputs.text, entry), cfi).overlaid(layer)
    if inputs.position_independent:  # a library's entry point may be any function
        return layer
    # An entry point written in C, as in Solo5's hvt and spt, has the CFI of a called function.
    ends = [end - inputs.start for start, end, _ in functions if start == inputs.entry]
    return layer.overlaid(layer_of([RuleSpan(entry, end, roots.ROOT) for end in ends], cfi))
