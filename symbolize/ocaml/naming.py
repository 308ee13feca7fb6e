"""Names OCaml's functions: from their symbols, improved or replaced by the frame table."""

from functools import cached_property, partial

from symbolize.elf.symbols import SymbolTable
from symbolize.image import Image
from symbolize.names.function import Function, Position, SourceLine
from symbolize.names.naming import Describe
from symbolize.ocaml import mangling
from symbolize.ocaml.anonymous import AnonymousFunctions
from symbolize.ocaml.definitions import Definitions
from symbolize.ocaml.frametable import FrameTable, read_frame_table
from symbolize.ocaml.mangling import ANONYMOUS, Demangled, readable
from symbolize.ocaml.stripped import StrippedC
from symbolize.ocaml.x86_64.apply import APPLY_START_SIZE, apply_name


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
        anonymous = AnonymousFunctions(self._image, table) if self._image else None
        return partial(self._describe, mangling.separator_of(table.strings), anonymous)

    def _describe(
        self, separator: str, anonymous: AnonymousFunctions | None, function: Function
    ) -> Function | None:
        demangled = mangling.demangle(function.symbol, separator)
        if demangled is None:
            return None
        name, file, line = demangled.name, demangled.file, demangled.line
        end = function.start + function.size
        definitions = None if demangled.function == "entry" else self._definitions
        if definitions and (place := definitions.of(function.start, end)):
            name = _qualified(demangled, place.definition)
            file, line = (file, line) if line else (place.file, place.line)
        function = function._replace(name=name, base_name=name, file=file, line=line)
        definition = (file, line) if demangled.line else self._closure_position(function)
        function = function._replace(language="ocaml", definition=definition)
        if demangled.function == ANONYMOUS:
            # One with no calls has no name in the frame table, but the function around it has.
            user = definitions.user_of(function.start, end) if definitions and not line else ""
            return _describe_anonymous(function, demangled, anonymous, user)
        return function

    def _closure_position(self, function: Function) -> Position | None:
        start, end = function.start, function.start + function.size
        definitions = self._definitions if function.file else None
        position = definitions and definitions.closure_position(start, end)
        return position if position and position[0] == function.file and position[1] else None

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
            function = function._replace(name=name, file=file, line=line, language="ocaml")
            return function._replace(definition=self._closure_position(function))
        if self._stripped_c and (name := self._stripped_c.runtime.get(start, "")):
            return function._replace(name=name, language="c")
        unit = definitions.unit_at(start, end)
        if unit is None:
            leader = self._stripped_c and self._stripped_c.leader(start)
            name = f"{function.name} via {leader}" if leader else function.name
            return function._replace(name=name, key=function.name)
        known = f"{unit.name}.sub_{start:x}" if unit.name else self._generated_name(function)
        if unit.name and (user := definitions.user_of(start, end)):
            return function._replace(name=f"{known} via {user}", key=known or "", language="ocaml")
        return function._replace(name=known or function.name, language="ocaml")

    def _generated_name(self, function: Function) -> str | None:
        """The start-up module is linked first, and caml_program opens it."""
        assert self._image and self._frames
        calls = self._frames.calls_within(function.start, function.start + function.size)
        if 0 in calls:
            return "caml_program"
        generated = calls and calls[0] in self._frames.module_calls(0)
        return apply_name(self._image.read(function.start, APPLY_START_SIZE)) if generated else None

    def lines_at(self, address: int) -> tuple[SourceLine, ...]:
        """Lines are known at a call, whose address is the return address minus one."""
        places = self._frames.places(address + 1) if self._frames else ()
        return tuple(SourceLine(readable(name), file, line) for name, file, line in places)


def _describe_anonymous(
    function: Function, demangled: Demangled, anonymous: AnonymousFunctions | None, user: str
) -> Function:
    if anonymous and not function.definition:
        function = function._replace(definition=anonymous.definition(function))
    if function.line or function.name != demangled.name:
        return function
    function = function._replace(base_name=f"{demangled.module}.fun")
    if function.definition:
        return function._replace(name=f"{user}.{ANONYMOUS}") if user else function
    if external := anonymous and anonymous.external(function):
        return function._replace(name=f"{demangled.module}.(external {external})")
    return function._replace(name=function.base_name + demangled.stamp)


def _qualified(demangled: Demangled, definition: str) -> str:
    """The symbol knows the function's own name; the definition adds what encloses it."""
    own = demangled.function
    if own == ANONYMOUS:
        return definition.removesuffix(".entry").removesuffix("." + own) + "." + own
    # `f_inner` is the body behind optional arguments, and `f_dps` comes of [@tail_mod_cons].
    written = own.removesuffix("_inner").removesuffix("_dps")
    enclosing, found, _ = f"{definition}.".rpartition(f".{written}.")
    return f"{enclosing}.{own}" if found else demangled.name
