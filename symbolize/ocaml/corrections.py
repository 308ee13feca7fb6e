"""Corrects an unwind table where the CFI of OCaml's compiler and runtime is wrong."""

from collections.abc import Callable, Sequence

from symbolize.image import Image
from symbolize.ocaml.frametable import read_frame_table
from symbolize.ocaml.search import OcamlSearch
from symbolize.ocaml.x86_64 import compiled_code
from symbolize.ocaml.x86_64.bounds_checks import shared_bounds_calls
from symbolize.ocaml.x86_64.runtime import find_runtime, runtime_spans
from symbolize.unwind.inputs import TableInputs
from symbolize.unwind.patterns import layer_of
from symbolize.unwind.rows import Layer
from symbolize.unwind.search import Search
from symbolize.unwind.table import Functions

FrameSizes = tuple[
    Sequence[int], Sequence[int]
]  # return addresses, sorted, and their frames' sizes


class OcamlCorrections:
    """`read_sizes` is called only if the text holds OCaml's runtime."""

    search: type[Search] = OcamlSearch

    def __init__(self, read_sizes: Callable[[], FrameSizes]) -> None:
        self._read_sizes = read_sizes

    def apply(self, cfi: Layer, inputs: TableInputs, functions: Functions) -> Layer:
        text = inputs.text
        runtime = find_runtime(text)
        if not runtime:
            return cfi
        fixes = compiled_code.stack_growth_rows(cfi, text, functions)
        if runtime.frame_pointers:
            fixes = fixes.overlaid(compiled_code.epilogue_rows(cfi, text))
        described, sizes = self._read_sizes()
        fixes = fixes.overlaid(compiled_code.frame_table_rows(cfi, text, described, sizes))
        fixes = fixes.overlaid(layer_of(shared_bounds_calls(inputs, functions, described), cfi))
        return cfi.overlaid(fixes.overlaid(layer_of(runtime_spans(text, runtime), cfi)))


def frame_sizes(image: Image) -> FrameSizes:
    table = read_frame_table(image)
    return (table.return_addresses, table.frame_sizes) if table else ((), ())
