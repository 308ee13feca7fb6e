"""Functions of a stripped image: bounds from the FDEs, names from OCaml's frame table."""

from collections.abc import Iterable

from symbolize.image import Image
from symbolize.names.function import Function
from symbolize.ocaml.definitions import Definitions


class FrameFunctions:
    def __init__(self, image: Image, definitions: Definitions | None) -> None:
        self._image = image
        self._bounds = image.bounds
        self._definitions = definitions

    def start_at(self, address: int) -> int | None:
        span = self._bounds.around(address)
        return span[0] if span else None

    def starts(self) -> Iterable[int]:
        return self._bounds.starts

    def family(self, start: int) -> list[Function]:
        """All of an OCaml module at once, since namesakes lie within one."""
        own = self._bounds.around(start)
        assert own is not None
        spans = {own}
        if self._definitions and (module := self._definitions.module_at(*own)):
            spans.update(self._bounds.between(module.first, module.last))
        return [self._describe(*span) for span in sorted(spans)]

    def _describe(self, start: int, end: int) -> Function:
        name, file, line, language = self._as_ocaml(start, end) or (self._number(start), "", 0, "")
        return Function(name, "", start, end - start, file, line, language, base_name=name)

    def _as_ocaml(self, start: int, end: int) -> tuple[str, str, int, str] | None:
        if self._definitions is None:
            return None
        if place := self._definitions.of(start, end):
            return (*place, "ocaml")
        if start == self._definitions.gc_entry:
            return "caml_call_gc", "", 0, "c"
        module = self._definitions.module_at(start, end)
        if module and module.name:
            return f"{module.name}.sub_{start:x}", "", 0, "ocaml"
        if module and 0 in self._definitions.frames.calls_within(start, end):
            return "caml_program", "", 0, "ocaml"  # it opens the start-up module, linked first
        return (self._number(start), "", 0, "ocaml") if module else None

    def _number(self, start: int) -> str:
        """Every library has a function at such an address, so its name goes with it."""
        image = self._image
        return f"sub_{start:x}" + (f" ({image.path.name})" if image.position_independent else "")
