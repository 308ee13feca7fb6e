"""Code that a target has loaded, with the means to name it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from agent.recording.code import MAX_INLINED, Function, Line, Location, ModuleInfo
from symbolize.errors import ImageError

if TYPE_CHECKING:
    from symbolize.image import Image
    from symbolize.lookup import Names
    from symbolize.names.function import Function as NamedFunction

MAX_TEXT = 2000
"""Longer names and paths are cut. The guest chooses them."""
_CACHED_FINGERPRINTS = 4096


@dataclass(frozen=True, eq=False)
class Module:
    """Code at the run-time addresses from `start` up to `end`."""

    path: Path | str
    start: int
    end: int
    bias: int = 0
    names: "Names | None" = None
    image: "Image | None" = None
    label: str = ""
    build_id: bytes | None = None
    """For code that has no image."""

    def info(self) -> ModuleInfo:
        image, link_start = self.image, self.start - self.bias
        build_id = image.build_id if image else self.build_id
        segments = [s for s in image.segments if s.executable] if image else []
        segment = next((s for s in segments if link_start < s.address + s.file_size), None)
        return ModuleInfo(
            str(self.path),
            self.start,
            self.end,
            self.bias,
            max(segment.file_offset + link_start - segment.address, 0) if segment else 0,
            build_id.hex()[:MAX_TEXT] if build_id else "",
            image.text_hash if image else "",
            self.label,
            (self.names and self.names.advice) or "",
        )

    def locate(self, address: int) -> Location:
        function, (file, line) = self.function_at(address), self.line_at(address)
        lines = (Line(function.name if function else "", file, line),) if file else ()
        return Location(address, self.info(), function, lines)

    def function_at(self, address: int) -> Function | None:
        found = self.names.function_at(address - self.bias) if self.names else None
        if found is None:
            return None
        return Function(
            found.name[:MAX_TEXT],
            (found.symbol or "")[:MAX_TEXT],
            found.start,
            found.size,
            (found.file or "")[:MAX_TEXT],
            found.line or 0,
            found.language,
            found.key[:MAX_TEXT] if found.key != found.name else "",
            self._fingerprint(found),
        )

    @cached_property
    def _fingerprint(self) -> "Callable[[NamedFunction], str]":
        """It decodes the whole function, and each of a function's addresses asks for it."""
        assert self.names
        return lru_cache(_CACHED_FINGERPRINTS)(self.names.fingerprint)

    def line_at(self, address: int) -> tuple[str, int]:
        """The file and line, if they are known without reading DWARF."""
        found = self.names.line_at(address - self.bias) if self.names else None
        return (found.file[:MAX_TEXT], found.line) if found else ("", 0)

    @cached_property
    def has_lines(self) -> bool:
        return self.image is not None and self.image.has_section(".debug_line")

    def lines_of(self, addresses: Iterable[int]) -> dict[int, tuple[Line, ...]]:
        """From DWARF, with inlined calls. This takes much time and memory."""
        if self.image is None or not self.has_lines:
            return {}
        from symbolize.lines import resolve

        found = resolve(self.image, [address - self.bias for address in addresses], self.names)
        return {
            address + self.bias: tuple(
                Line((function or "")[:MAX_TEXT], (file or "")[:MAX_TEXT], line)
                for function, file, line in lines[-MAX_INLINED:]
            )
            for address, lines in found.items()
            if lines
        }


class FileModule(Module):
    """One of many files. If it is overwritten or proves damaged, only its own names are lost."""

    def function_at(self, address: int) -> Function | None:
        with suppress(ImageError):
            return super().function_at(address)
        return None

    def line_at(self, address: int) -> tuple[str, int]:
        with suppress(ImageError):
            return super().line_at(address)
        return "", 0
