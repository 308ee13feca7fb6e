"""Corrects an unwind table where the CFI of OCaml's compiler and runtime is wrong."""

from symbolize.image import Image
from symbolize.ocaml.frametable import RUNTIME_MARKER, read_frame_table
from symbolize.ocaml.search import OcamlSearch
from symbolize.ocaml.x86_64.runtime import RUNTIME_REACH, Runtime, find_runtime, runtime_spans
from symbolize.ocaml.x86_64.stack_heights import StackHeights
from symbolize.unwind.inputs import TableInputs, read_inputs
from symbolize.unwind.patterns import layer_of
from symbolize.unwind.rows import Layer
from symbolize.unwind.search import Search
from symbolize.unwind.table import Functions, cfi_rows

_BYTECODE_MARKER = b"is not a bytecode executable"


class OcamlCorrections:
    """Without `marked`, they apply only if the text holds a runtime that is recognised."""

    search: type[Search] = OcamlSearch

    def __init__(self, marked: bool = False) -> None:
        self._marked = marked

    def apply(self, cfi: Layer, inputs: TableInputs, functions: Functions) -> Layer:
        runtime = find_runtime(inputs.text)
        if not runtime and not self._marked:
            return cfi
        known = _known_rows(cfi, inputs.text, runtime)
        return cfi.overlaid(StackHeights(cfi, known, inputs.text, functions).rows).overlaid(known)


def _known_rows(cfi: Layer, text: bytes, runtime: Runtime | None) -> Layer:
    return layer_of(runtime_spans(text, runtime) if runtime else (), cfi)


def has_runtime(image: Image) -> bool:
    """Whether the image has the messages of OCaml's native runtime, in whichever version."""
    section = image.section(".rodata") or (image.from_memory and image.section(".text"))
    constants = section.data if section else b""
    return RUNTIME_MARKER in constants and _BYTECODE_MARKER not in constants


def runtime_note(image: Image) -> str | None:
    """What is lost because this version of OCaml does not bear out our assumptions."""
    if not has_runtime(image):
        return None
    frames = read_frame_table(image)
    losses = []
    if not _switches_are_known(read_inputs(image)):
        losses.append("stacks are truncated where it raises an exception or switches stacks")
    if not frames or not frames.has_places:
        losses.append("its frame table gives no names or lines")
    if not losses:
        return None
    return (
        f"{image.path} has a version of OCaml that unikprof does not fully know, so "
        f"{' and '.join(losses)}; a later unikprof may know it"
    )


def _switches_are_known(inputs: TableInputs) -> bool:
    """Examines only the assembly, which must change if the compiler raises otherwise."""
    runtime = find_runtime(inputs.text)
    if not runtime:
        return False
    first = max(runtime.raise_exn - RUNTIME_REACH, 0)
    text = inputs.text[first : runtime.raise_exn + RUNTIME_REACH]
    cfi, functions = cfi_rows(inputs._replace(start=inputs.start + first, text=text))
    known = _known_rows(cfi, text, find_runtime(text))
    return not StackHeights(cfi, known, text, functions).switches
