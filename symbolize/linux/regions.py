"""Code that the kernel has loaded: its modules, and the BPF programs that it has names for."""

from typing import NamedTuple

from symbolize.copied_memory import CopiedMemory
from symbolize.elf.strings import string_at
from symbolize.elf.symbols import SYMBOL_ENTRY
from symbolize.linux.addresses import KERNEL
from symbolize.linux.functions import Functions
from symbolize.linux.layout import Layout
from symbolize.linux.trees import Trees
from symbolize.words import ReadMemory, Words

_MAX_SYMBOLS = 1 << 17
_MAX_STRINGS = 8 << 20
_MAX_NAME = 128
_MAX_SIZE = 1 << 28
_MODULE_NAME_SIZE = 56
_MOST_READ = 16 << 20
_UNFORMED = 3  # a module's state until it has been relocated


class Region(NamedTuple):
    start: int
    end: int
    name: str
    module: int = 0
    """The address of its `struct module`. A BPF program has none."""


class Regions:
    """A look at a kernel that may be running, so it is good for a moment only."""

    def __init__(self, read: ReadMemory, layout: Layout) -> None:
        self._read = read
        self._memory = CopiedMemory(read, _MOST_READ)
        self._words = Words(self._memory.read)
        self._layout = layout
        self._trees = Trees(layout)

    def at(self, address: int) -> Region | None:
        words, at = self._words, self._layout
        if found := self._trees.module_region(self._memory, address):
            module = words.at(found + at["region_module"])
            if self._number(module + at["module_state"]) == _UNFORMED:
                return None
            start = words.at(found + at["region_start"])
            end = start + self._number(found + at["region_size"])
            name = string_at(words.data(module + at["module_name"], _MODULE_NAME_SIZE), 0)
            region = Region(start, end, name, module)
        elif found := self._trees.bpf_symbol(self._memory, address):
            name = string_at(words.data(found + at["bpf_name"], _MAX_NAME), 0)
            region = Region(
                words.at(found + at["bpf_start"]), words.at(found + at["bpf_end"]), name
            )
        else:
            return None
        fits = KERNEL <= region.start <= address < region.end < min(region.start + _MAX_SIZE, 2**64)
        return region if fits and region.name else None

    def functions(self, region: Region) -> Functions:
        """At offsets from the region's start."""
        symbols = self._symbols(region) if region.module else [(region.start, region.name)]
        return Functions([*symbols, (region.end, "")], region.start)

    def _symbols(self, region: Region) -> list[tuple[int, str]]:
        words, at = self._words, self._layout
        tables = words.at(region.module + at["module_symbols"])
        count = min(self._number(tables + at["symbols_count"]), _MAX_SYMBOLS)
        table = self._read(words.at(tables + at["symbols_table"]), count * SYMBOL_ENTRY.size)
        entries = sorted(
            (address, not size, name)
            for name, _, _, _, address, size in SYMBOL_ENTRY.iter_unpack(table or b"")
            if region.start <= address < region.end and name < _MAX_STRINGS
        )
        size = max((name for *_, name in entries), default=0) + _MAX_NAME
        strings = Words(self._read).data(words.at(tables + at["symbols_strings"]), size)
        named = ((address, string_at(strings, name, _MAX_NAME)) for address, _, name in entries)
        return [(address, name) for address, name in named if name]

    def _number(self, address: int) -> int:
        return int.from_bytes(self._words.data(address, 4), "little")
