"""Names the function at an address: asks each source of names in turn, and keeps the answers."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from symbolize.dwarf.bounds import Bounds
from symbolize.elf.debug_file import expected_name
from symbolize.elf.symbols import SymbolTable
from symbolize.errors import ImageError
from symbolize.image import Image
from symbolize.names.disambiguation import disambiguate
from symbolize.names.extents import Extents
from symbolize.names.from_frames import FrameFunctions
from symbolize.names.from_symbols import SymbolFunctions
from symbolize.names.function import Function, FunctionSource, SourceLine
from symbolize.names.generated import CodeMap, GeneratedCode
from symbolize.names.symbol_file import read_symbol_file
from symbolize.names.x86_64_hypercall_page import hypercall_symbols
from symbolize.names.x86_64_plt import plt_symbols
from symbolize.runtimes import naming_for, note_for
from symbolize.x86_64.references import references, shape

# A recording cuts names at 2,000 characters, which must not take off what sets one apart.
_MAX_SHOWN = 1900
_MAX_CALLEES = 16


class Names:
    """Names link-time addresses. Creating one is cheap: the work is done address by address."""

    def __init__(
        self,
        image: Image | None,
        symbol_files: Sequence[Path] = (),
        generated: Iterable[GeneratedCode] = (),
        source: FunctionSource | None = None,
    ) -> None:
        """With a `source`, that alone names the functions."""
        self._source = source
        self._image = image
        self._bounds = image.bounds if image else Bounds.unknown()
        self._naming = naming_for(image)
        self._listed = [self._read_list(path) for path in symbol_files]
        self._generated = CodeMap()
        self._functions: dict[tuple[int, int], Function] = {}
        self._starts_by_name: dict[str, int] = {}
        self._starts_by_key: dict[str, int] = {}
        self.add_generated(generated)

    def _read_list(self, path: Path) -> SymbolTable:
        table = read_symbol_file(path)
        if self._image and not self._bounds.agree_with(table):
            raise ImageError(
                f"the symbols in {path} do not fall where the functions of {self._image.path} "
                "begin; list them again from that same build"
            )
        return table

    def add_generated(self, codes: Iterable[GeneratedCode]) -> None:
        """Later code replaces whatever it overlaps."""
        for code in codes:
            self._generated.add(code)

    def function_at(self, address: int) -> Function | None:
        if code := self._generated.at(address):
            return _generated_function(code)
        for number, source in enumerate(self._sources):
            start = source.start_at(address)
            if start is not None:
                return self._function(number, start)
        return None

    def functions(self) -> Iterator[Function]:
        """Every function, in address order."""
        starts = {start for source in self._sources for start in source.starts()}
        starts.update(code.start for code in self._generated.codes)
        for start in sorted(starts):
            if (function := self.function_at(start)) and function.start == start:
                yield function

    def fingerprint(self, function: Function) -> str:
        """Tells an OCaml function from its namesakes in any build where its code is the same."""
        if not self._image or function.language != "ocaml" or function.name == function.base_name:
            return ""
        code = self._image.read(function.start, function.size)
        addresses = self._image.absolute_addresses
        called = references(code, function.start, addresses)[0][:_MAX_CALLEES]
        # Only the functions that have a line have the same names in a stripped copy.
        callees = [f.base_name for f in map(self.function_at, called) if f and f.line]
        text = " ".join([f"{shape(code, function.start, addresses):x}", *callees])
        return f"{zlib.crc32(text.encode(errors='replace')):08x}"

    def line_at(self, address: int) -> SourceLine | None:
        """The line within the function, where it is known without DWARF."""
        position = None
        if code := self._generated.at(address):
            position = code.position(address)
        elif lines := self._naming.lines_at(address):
            position = lines[-1].file, lines[-1].line
        function = position and self.function_at(address)
        return SourceLine(function.name, *position) if position and function else None

    @cached_property
    def _runtime_note(self) -> str | None:
        return note_for(self._image) if self._image else None

    @property
    def advice(self) -> str | None:
        """What the stacks and names lack, and what would help."""
        return ". ".join(filter(None, (self._runtime_note, self._missing_file()))) or None

    def _missing_file(self) -> str | None:
        image = self._image
        if self._source is not None or self._listed or self._generated.codes:
            return None
        if image and not image.stripped:
            return None
        if image is None or image.from_memory:
            return "to name every function, give the image with --elf, or a list with --symbols"
        if image.embedded_symbols:
            return None
        language = self._naming.named_when_stripped
        lack = (
            f"only its {language} functions and the runtime's main ones"
            if language
            else "few of its functions"
        )
        wanted = expected_name(image.elf)
        remedy = f"put {wanted} from the same build beside it, or in a --debug-dir"
        if image.build_id and image.position_independent:
            remedy = f"install its debug package, or {remedy}"
        if image.rejected_debug_files:
            remedy = f"{image.rejected_debug_files[0]} is from another build; {remedy}"
        return f"{image.path} is stripped, so {lack} have names; {remedy}"

    @cached_property
    def _sources(self) -> list[FunctionSource]:
        if self._source is not None:
            return [self._source]
        image, naming = self._image, self._naming
        own = _tables_of(image) if image else []
        sources: list[FunctionSource] = [
            SymbolFunctions(Extents(table, self._bounds), naming)
            for table in filter(None, self._listed + own)
        ]
        return [*sources, FrameFunctions(image, naming)] if image else sources

    def _function(self, number: int, start: int) -> Function:
        if (number, start) not in self._functions:
            for function in disambiguate(self._sources[number].family(start), self._naming):
                self._functions.setdefault((number, function.start), self._unique(function))
        return self._functions[number, start]

    def _unique(self, function: Function) -> Function:
        """Families catch nearly all equal names; this catches those from different modules."""
        return function._replace(
            name=_claim(self._starts_by_name, function.name, function.start),
            key=_claim(self._starts_by_key, function.key, function.start),
        )


def _tables_of(image: Image) -> list[SymbolTable]:
    return [image.symbols, image.embedded_symbols, plt_symbols(image), hypercall_symbols(image)]


def _claim(owners: dict[str, int], text: str, start: int) -> str:
    text = text[:_MAX_SHOWN]
    while owners.setdefault(text, start) != start:
        text += f" at {start:#x}"
    return text


def _generated_function(code: GeneratedCode) -> Function:
    file, line = code.lines[0][1:] if code.lines else ("", 0)
    return Function(
        code.name, code.name, code.start, code.size, file, line, "", code.name, code.name
    )
