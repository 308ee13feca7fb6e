"""What a name lookup returns."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

Position = tuple[str, int]  # a file and a line


class Function(NamedTuple):
    name: str  # for display; no other function of the image has it
    symbol: str  # as the linker knew it, or "" if it was stripped
    start: int
    size: int
    file: str = ""
    line: int = 0  # that of `definition`, or else the first line known to be in it, or 0
    language: str = ""  # "ocaml", "c", "c++", "rust" or ""
    base_name: str = ""  # `name` without what sets it apart from others of that name
    key: str = ""  # pairs it with itself in another build: free of addresses, lines and stamps
    definition: Position | None = None  # where a closure is written


class SourceLine(NamedTuple):
    function: str
    file: str
    line: int


class FunctionSource(Protocol):
    """One way to find functions. Those that it returns have yet to be disambiguated."""

    def start_at(self, address: int) -> int | None:
        """The start of the function that holds `address`."""

    def family(self, start: int) -> list[Function]:
        """The function at `start`, with all those that might have the same name, in the order in
        which they are to be numbered if nothing else sets them apart."""

    def starts(self) -> Iterable[int]: ...
