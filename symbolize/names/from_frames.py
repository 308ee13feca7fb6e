"""Functions of a stripped image: bounds from the FDEs, names from OCaml's frame table."""

from collections.abc import Iterable
from functools import cached_property

from symbolize.bounds import Bounds
from symbolize.image import Image
from symbolize.names.function import Function
from symbolize.ocaml.definitions import definition_of, find_gc_entry, module_at
from symbolize.ocaml.frametable import FrameTable


class FrameFunctions:
    def __init__(self, image: Image, bounds: Bounds, frames: FrameTable | None) -> None:
        self._image = image
        self._bounds = bounds
        self._frames = frames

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
        if self._frames and (calls := self._frames.calls_within(*own)):
            module = self._frames.module_calls(calls[0])
            returns = self._frames.return_addresses
            spans.update(self._bounds.between(returns[module[0]] - 1, returns[module[-1]] - 1))
        return [self._describe(*span) for span in sorted(spans)]

    @cached_property
    def _gc_entry(self) -> int | None:
        return find_gc_entry(self._image, self._frames) if self._frames else None

    def _describe(self, start: int, end: int) -> Function:
        frames = self._frames
        if frames and (place := definition_of(frames, start, end)):
            name, file, line = place
            return Function(name, "", start, end - start, file, line, "ocaml", name)
        if start == self._gc_entry:
            return Function("caml_call_gc", "", start, end - start, "", 0, "c", "caml_call_gc")
        name = f"sub_{start:x}"
        module = module_at(frames, start, end) if frames else None
        if module:
            name = f"{module}.{name}"
        elif self._image.position_independent:  # every library has a function at such an address
            name += f" ({self._image.path.name})"
        language = "ocaml" if module or (frames and frames.calls_within(start, end)) else ""
        return Function(name, "", start, end - start, language=language, base_name=name)
