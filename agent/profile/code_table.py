"""The modules, functions and addresses of all the recordings that are being merged."""

from array import array
from functools import cache

from agent.profile import column_ops
from agent.profile.numbering import Numbering
from agent.recording import payloads
from agent.recording.code import Function, Line, Location, ModuleInfo
from agent.recording.tree import Column, Tree


class CodeTable:
    """Numbers each of them once. For modules, functions and files, 0 stands for "unknown"."""

    def __init__(self, whole_functions: bool) -> None:
        """With `whole_functions`, the first address seen in a function stands for all of it."""
        self.modules = Numbering[ModuleInfo | None]({None: 0})
        self.lines: dict[tuple[int, int], tuple[Line, ...]] = {}
        self._functions = functions = Numbering[Function | None]({None: 0})
        self._files = files = Numbering[str]({"": 0})
        # The windows of one guest repeat the same rows, byte for byte.
        self.number_function = cache(lambda row: functions[payloads.read_function(row)])
        self.number_file = cache(lambda row: files[payloads.read_file(row)])
        self.read_lines = cache(payloads.read_lines)
        self._places = Tree()
        self._numbers = Tree()
        self._first_in_function: dict[tuple[int, int], int] | None = {} if whole_functions else None

    def __len__(self) -> int:
        return self._numbers.size + len(self._functions) + len(self.lines)

    def number_locations(
        self, modules: Column, functions: Column, files: Column, lines: Column, addresses: Column
    ) -> Column:
        """Their indexes in `locations()`."""
        descriptions = (modules, functions, files, lines, addresses)
        numbers = column_ops.number_rows(self._places, self._numbers, descriptions)
        if self._first_in_function is None:
            return numbers
        first = self._first_in_function.setdefault
        rows = zip(modules, functions, numbers, strict=True)
        return array("I", [first((m, f), number) if f else number for m, f, number in rows])

    def locations(self) -> list[Location]:
        modules, functions, files = list(self.modules), list(self._functions), list(self._files)
        locations = []
        for place in self._numbers.keys[1 : self._numbers.size]:
            address, line, file, number, module = self._places.path(place)
            function = functions[number]
            lines = self.lines.get((module, address), ())
            if file and not lines:
                lines = (Line(function.name if function else "", files[file], line),)
            locations.append(Location(address, modules[module], function, lines))
        return locations
