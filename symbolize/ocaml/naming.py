"""Names OCaml's functions: from their symbols, improved or replaced by the frame table."""

from functools import cached_property, partial

from symbolize.elf.symbols import SymbolTable
from symbolize.image import Image
from symbolize.names.function import Function, SourceLine
from symbolize.names.naming import Describe
from symbolize.ocaml import mangling
from symbolize.ocaml.definitions import Definitions
from symbolize.ocaml.frametable import FrameTable, read_frame_table
from symbolize.ocaml.mangling import ANONYMOUS, Demangled, readable
from symbolize.ocaml.stripped import StrippedC


class OcamlNaming:
    """A `Naming`. With no image, or one without a frame table, it only demangles."""

    family_of = staticmethod(mangling.family_of)

    def __init__(self, image: Image | None) -> None:
        self._image = image

    @cached_property
    def _frames(self) -> FrameTable | None:
        return read_frame_table(self._image) if self._image else None

    @cached_property
    def _definitions(self) -> Definitions | None:
        return Definitions(self._image, self._frames) if self._image and self._frames else None

    @cached_property
    def _stripped_c(self) -> StrippedC | None:
        image, definitions = self._image, self._definitions
        return StrippedC(image, definitions) if image and definitions else None

    @property
    def named_when_stripped(self) -> str | None:
        return "OCaml" if self._frames else None

    def describer(self, table: SymbolTable) -> Describe:
        return partial(self._describe, mangling.separator_of(table.strings))

    def _describe(self, separator: str, function: Function) -> Function | None:
        demangled = mangling.demangle(function.symbol, separator)
        if demangled is None:
            return None
        name, file, line = demangled.name, demangled.file, demangled.line
        end = function.start + function.size
        definitions = None if demangled.function == "entry" else self._definitions
        if definitions and (place := definitions.of(function.start, end)):
            name = _qualified(demangled, place.definition)
            file, line = (file, line) if line else (place.file, place.line)
        shown = name
        if not line and name == f"{demangled.module}.{ANONYMOUS}":  # only its stamp is known
            name = f"{demangled.module}.fun"
            shown = name + demangled.stamp
        return function._replace(name=shown, base_name=name, file=file, line=line, language="ocaml")

    def language_of(self, symbol: str) -> str | None:
        return "ocaml" if mangling.is_generated(symbol) else None

    def is_anonymous(self, name: str) -> bool:
        return name.endswith(ANONYMOUS)

    def unit_around(self, start: int, end: int) -> tuple[int, int] | None:
        unit = self._definitions.unit_at(start, end) if self._definitions else None
        return (unit.first, unit.last) if unit else None

    def describe_stripped(self, function: Function) -> Function:
        definitions, start, end = self._definitions, function.start, function.start + function.size
        if definitions is None:
            return function
        if place := definitions.of(start, end):
            name, file, line = place
            return function._replace(name=name, file=file, line=line, language="ocaml")
        if self._stripped_c and (name := self._stripped_c.runtime.get(start, "")):
            return function._replace(name=name, language="c")
        unit = definitions.unit_at(start, end)
        if unit is None:
            leader = self._stripped_c and self._stripped_c.leader(start)
            name = f"{function.name} via {leader}" if leader else function.name
            return function._replace(name=name, key=function.name)
        name = function.name
        if unit.name:
            name = f"{unit.name}.sub_{start:x}"
        elif 0 in definitions.frames.calls_within(start, end):
            name = "caml_program"  # it opens the start-up module, which is linked first
        return function._replace(name=name, language="ocaml")

    def lines_at(self, address: int) -> tuple[SourceLine, ...]:
        """Lines are known at a call, whose address is the return address minus one."""
        places = self._frames.places(address + 1) if self._frames else ()
        return tuple(SourceLine(readable(name), file, line) for name, file, line in places)


def _qualified(demangled: Demangled, definition: str) -> str:
    """The symbol knows the function's own name; the definition adds what encloses it."""
    own = demangled.function
    if own == ANONYMOUS:
        return definition.removesuffix(".entry").removesuffix("." + own) + "." + own
    # `f_inner` is the body behind optional arguments, and `f_dps` comes of [@tail_mod_cons].
    written = own.removesuffix("_inner").removesuffix("_dps")
    enclosing, found, _ = f"{definition}.".rpartition(f".{written}.")
    return f"{enclosing}.{own}" if found else demangled.name
