"""The modules, functions and addresses of all the recordings that are being merged."""

from array import array
from functools import cache

from agent.profile import column_ops
from agent.profile.numbering import Numbering
from agent.profile.rare_stacks import RARE_ADDRESSES
from agent.recording import payloads
from agent.recording.code import Function, Line, Location, ModuleInfo
from agent.recording.tree import Column, Tree

# A guest can make up addresses without end, and each that is in no function is a frame of its own.
MAX_NAMELESS = 100_000


class CodeTable:
    """Numbers each of them once. For modules, functions and files, 0 stands for "unknown"."""

    def __init__(self, whole_functions: bool) -> None:
        """With `whole_functions`, the first address seen in a function stands for all of it.

        Past `MAX_NAMELESS` addresses that are in no function, one frame then stands for new ones.
        """
        self.merged_addresses = False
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
        self._nameless: set[tuple[int, int]] = set()

    def __len__(self) -> int:
        return self._numbers.size + len(self._functions) + len(self.lines)

    def number_locations(
        self, modules: Column, functions: Column, files: Column, lines: Column, addresses: Column
    ) -> Column:
        """Their indexes in `locations()`."""
        descriptions = (modules, functions, files, lines, addresses)
        if self._first_in_function is None:
            return column_ops.number_rows(self._places, self._numbers, descriptions)
        self._bound_nameless(*descriptions)
        numbers = column_ops.number_rows(self._places, self._numbers, descriptions)
        first = self._first_in_function.setdefault
        rows = zip(modules, functions, numbers, strict=True)
        return array("I", [first((m, f), number) if f else number for m, f, number in rows])

    def number_marker(self, marker: Function) -> int:
        """The index in `locations()` of a frame that is not code."""
        none, function = array("I", [0]), array("I", [self._functions[marker]])
        return self.number_locations(none, function, none, array("Q", [0]), array("Q", [0]))[0]

    def _bound_nameless(
        self, modules: Column, functions: Column, files: Column, lines: Column, addresses: Column
    ) -> None:
        for row in [row for row, function in enumerate(functions) if not function]:
            place = modules[row], addresses[row]
            if len(self._nameless) < MAX_NAMELESS:
                self._nameless.add(place)
            elif place not in self._nameless:
                self.merged_addresses = True
                functions[row] = self._functions[RARE_ADDRESSES]
                files[row] = lines[row] = addresses[row] = 0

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
