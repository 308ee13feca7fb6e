"""OCaml's frame table: for each return address, the frame's size and its place in the source.

The runtime needs it, so it survives `strip`. The layout is that of OCaml 4.11 and later.
"""

import re
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

from symbolize.elf.strings import string_at
from symbolize.image import Image, Segment
from symbolize.ocaml.scan import Scanner, relocate

RUNTIME_MARKER = b"CAMLRUNPARAM"  # a string that every runtime holds
RETURN_TO_C = 0xFFFF
_HAS_DEBUG_INFO, _ALLOCATES = 1, 2
_NAME_OFFSET_MASK = 0x3FF_FFFC
_WIDE_RECORD = 1 << 31
_CLOSURE_TAG = 247
_MAX_INLINING = 64
_MAX_TEXT = 512  # any number of functions can point at one name, and each gets a copy
_MAX_MODULES_EXAMINED = 200
_MAX_PLACES_EXAMINED = 200
_FAILWITH_LINES = range(20, 58)  # it has been at 29 in every release with names in this table
_DEFINITION = re.compile(r"[A-Z][\w']*(\.|$)")
_FILE = re.compile(r"[^\0-\x1f]+\.\w+")


class Place(NamedTuple):
    definition: str  # such as `Stdlib__Map.Make.add` or `Server.handle.(fun)`
    file: str
    line: int


class FrameTable:
    def __init__(self, data: bytes, base: int, scanner: Scanner, tables: list[int]) -> None:
        self._data = data
        self._base = base
        self._scanner = scanner
        self._texts = lru_cache(maxsize=256)(self._read_texts)
        self.table_addresses = sorted(set(tables))
        self._tables = [table - base for table in self.table_addresses]
        self.return_addresses, self.frame_sizes, self._offsets = scanner.index(tables)

    def __len__(self) -> int:
        return len(self.return_addresses)

    @cached_property
    def code(self) -> range:
        """Compiled OCaml, which the linker keeps together. The collector lies outside it."""
        addresses, sizes = self.return_addresses, self.frame_sizes
        last = next((n for n in reversed(range(len(sizes))) if sizes[n] != RETURN_TO_C), 0)
        return range(addresses[0], addresses[last] + 1)

    @property
    def generated_end(self) -> int:
        """Before it lie the linker's own functions, like `caml_curry2`, and perhaps a few more."""
        return self.return_addresses[min(self.module_calls(0).stop, len(self) - 1)]

    @cached_property
    def extents(self) -> list[tuple[int, int]]:
        """The addresses of each module's table with its lines and names, which never change."""
        limits = pairwise([*self._tables, len(self._data)] if self.has_places else ())
        ends = [(table, self._scanner.table_end(self._base + table), top) for table, top in limits]
        # The last is the runtime's own. It has no names, and a variable may lie in its padding.
        return [(self._base + t, self._base + end) for t, end, top in ends[:-1] if end <= top]

    def closure_code(self, address: int) -> int | None:
        """If a constant closure of one argument lies here among the modules' data, its code."""
        at = address - self._base
        if at % 8 or not 8 <= at <= len(self._data) - 8 or self._data[at - 8] != _CLOSURE_TAG:
            return None
        return int.from_bytes(self._data[at : at + 8], "little")

    def _index(self, return_address: int) -> int | None:
        index = bisect_left(self.return_addresses, return_address)
        return (
            index if index < len(self) and self.return_addresses[index] == return_address else None
        )

    def frame_size(self, return_address: int) -> int | None:
        """CFA - rsp while the callee runs, or RETURN_TO_C."""
        index = self._index(return_address)
        return None if index is None else self.frame_sizes[index]

    def live_slots(self, return_address: int) -> tuple[int, ...]:
        """Where the frame keeps values: an offset from rsp, or a register's number * 2 + 1."""
        index = self._index(return_address)
        if index is None:
            return ()
        first, end = self._offsets[index] + 12, self._after_live_slots(self._offsets[index])
        return struct.unpack_from(f"<{(end - first) // 2}H", self._data, first)

    def places(self, return_address: int) -> tuple[Place, ...]:
        """Where the call is written: innermost inlined function first, the real one last."""
        index = self._index(return_address)
        return () if index is None or not self.has_places else self._places(self._offsets[index])

    def calls_within(self, start: int, end: int) -> range:
        """The indexes of the calls in the code at [start, end)."""
        return range(
            bisect_right(self.return_addresses, start), bisect_right(self.return_addresses, end)
        )

    def module_calls(self, index: int) -> range:
        """The indexes of the calls from the same compilation unit, whose code is in one piece."""

        def inside(other: int) -> bool:
            return self._module(other) == self._module(index)

        calls = range(len(self))
        return range(
            bisect_left(calls, True, 0, index, key=inside),
            bisect_left(calls, True, index + 1, key=lambda other: not inside(other)),
        )

    def _module(self, index: int) -> int:
        return bisect_right(self._tables, self._offsets[index])

    def allocates(self, index: int) -> bool:
        """Whether this call is to the collector."""
        flags = self._data[self._offsets[index] + 8]
        return bool(flags & _ALLOCATES) and self.frame_sizes[index] != RETURN_TO_C

    def block_sizes(self, index: int) -> list[int]:
        """The number of fields of each block allocated here, in the order of the code."""
        if not self.allocates(index):
            return []
        at = self._after_live_slots(self._offsets[index])
        return [length + 1 for length in self._data[at + self._data[at] : at : -1]]

    def block_place(self, index: int, block: int) -> Place | None:
        """The outermost place of one of those blocks."""
        chains = self._chains(self._offsets[index])
        return self._outermost(chains[-1 - block]) if chains and self.has_places else None

    def outermost_place(self, index: int) -> Place | None:
        return self._outermost(self._first_chain(self._offsets[index])) if self.has_places else None

    @cached_property
    def has_places(self) -> bool:
        """Whether the debug records read as the names of modules, of files and as lines."""
        examined = self._offsets[:: len(self) // _MAX_PLACES_EXAMINED + 1]
        places = [self._outermost(chain) for chain in map(self._first_chain, examined) if chain]
        sound = [
            place
            for place in places
            if place and _DEFINITION.match(place.definition) and _FILE.fullmatch(place.file)
        ]
        return len(sound) >= 0.75 * len(places) > 0 and self._reads_known_lines()

    def _reads_known_lines(self) -> bool:
        """stdlib.ml opens with these two, a line apart. Read with a wrong shift, they are not."""
        module = bisect_right(self._tables, self._data.find(b"Stdlib.invalid_arg\0")) - 1
        if module < 0:
            return True
        chains = map(self._first_chain, self._descriptors(self._tables[module]))
        lines = {p.definition: p.line for p in map(self._outermost, chains) if p}
        first, second = lines.get("Stdlib.failwith"), lines.get("Stdlib.invalid_arg")
        return first is None or (first in _FAILWITH_LINES and second == first + 1)

    def _descriptors(self, table: int) -> Sequence[int]:
        """A module's, by address. Its table lists its last call first."""
        count = int.from_bytes(self._data[table : table + 8], "little")
        address = int.from_bytes(self._data[table + 8 : table + 16], "little")
        last = bisect_left(self.return_addresses, address)
        return self._offsets[max(last - count + 1, 0) : last + 1]

    def _outermost(self, chain: int) -> Place | None:
        try:
            return self._place(*self._records(chain)[-1]) if chain else None
        except struct.error:  # an offset that leaves the segment
            return None

    def _places(self, descriptor: int) -> tuple[Place, ...]:
        try:
            records = self._records(self._first_chain(descriptor))
            return tuple(self._place(*record) for record in records)
        except struct.error:
            return ()

    def _after_live_slots(self, descriptor: int) -> int:
        return descriptor + 12 + 2 * struct.unpack_from("<H", self._data, descriptor + 10)[0]

    def _chains(self, descriptor: int) -> list[int]:
        """Where the debug records start: for the call, or for each block. 0 stands for none."""
        (flags,) = struct.unpack_from("<H", self._data, descriptor + 8)
        if flags == RETURN_TO_C or not flags & _HAS_DEBUG_INFO:
            return []
        at, count = self._after_live_slots(descriptor), 1
        if flags & _ALLOCATES:
            count = self._data[at]
            at += 1 + count
        at = at + 3 & ~3
        distances = struct.unpack_from(f"<{count}I", self._data, at)
        return [distance and at + 4 * n + distance for n, distance in enumerate(distances)]

    def _first_chain(self, descriptor: int) -> int:
        return next(filter(None, self._chains(descriptor)), 0)

    def _records(self, record: int) -> list[tuple[int, int]]:
        """The offset of the name block and the packed position, for each level of inlining."""
        records: list[tuple[int, int]] = []
        while record and len(records) < _MAX_INLINING:
            link, position = struct.unpack_from("<II", self._data, record)
            records.append((record + (link & _NAME_OFFSET_MASK), position))
            record = record + 8 if link & 1 else 0
        return records

    def _place(self, block: int, position: int) -> Place:
        name, line = block + 4, position >> 12
        if self._packs_ranges:
            wide = position & _WIDE_RECORD
            name, line = (block + 12, line & 0x7FFFF) if wide else (name, position >> 19)
        return Place(*self._texts(block, name), line)

    def _read_texts(self, block: int, name: int) -> tuple[str, str]:
        (file_distance,) = struct.unpack_from("<i", self._data, block)
        file = max(block + file_distance, 0)
        return string_at(self._data, name, _MAX_TEXT), string_at(self._data, file, _MAX_TEXT)

    @cached_property
    def _packs_ranges(self) -> bool:
        """Whether positions are packed as from OCaml 5.2, which moved the line up by 7 bits.

        A stripped image does not state its version. But read the old way, a new position never
        lies in the first 127 lines, where real modules keep some of their code.
        """
        modules = self._tables[:: len(self._tables) // _MAX_MODULES_EXAMINED + 1]
        lowest = [line for table in modules if (line := self._lowest_old_line(table))]
        return sum(line < 128 for line in lowest) * 5 < len(lowest)

    def _lowest_old_line(self, table: int) -> int:
        """Among some of a module's calls, or 0."""
        descriptors = self._descriptors(table)
        examined = descriptors[:: max(len(descriptors) // 16, 1)]
        try:
            chains = map(self._first_chain, examined)
            lines = [position >> 12 for chain in chains for _, position in self._records(chain)]
        except struct.error:
            return 0
        return min(filter(None, lines), default=0)


_read: WeakKeyDictionary[Image, FrameTable | None] = WeakKeyDictionary()


def read_frame_table(image: Image) -> FrameTable | None:
    """The image's frame table, or None if it has none that we can read. Parsed once an image."""
    if image not in _read:
        _read[image] = _find(image)
    return _read[image]


def holds_frame_table(data: bytes, address: int, code: range) -> bool:
    """The runtime's own table is linked last, so once the list checks out, all of it is there."""
    return Scanner(data, address, code.start, code.stop).find_list() >= 0


def _find(image: Image) -> FrameTable | None:
    symbol = image.symbols.find("caml_frametable")
    if symbol:
        segment = image.segment_at(symbol.address)
        return _parse(image, segment, symbol.address) if segment else None
    if not image.stripped:
        return None
    found = (_parse(image, segment, None) for segment in image.segments if segment.writable)
    return next(filter(None, found), None)


def _parse(image: Image, segment: Segment, list_address: int | None) -> FrameTable | None:
    padding = segment.address % 8
    data, base = segment.data, segment.address
    if image.position_independent and (relocations := image.section(".rela.dyn")):
        data = relocate(data, base, relocations.data)
    data, base = bytes(padding) + data, base - padding
    scanner = Scanner(data, base, image.text_ranges[0][0], image.text_ranges[-1][1])
    offset = scanner.find_list() if list_address is None else list_address - base
    tables = scanner.tables_at(offset) if offset >= 0 else []
    return FrameTable(data, base, scanner, tables) if tables else None
