"""Compilation units, and what their raw attribute values mean."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from pathlib import Path

from symbolize.dwarf.forms import Attributes, EntryReader, SectionReader
from symbolize.elf.headers import SectionData
from symbolize.elf.strings import string_at
from symbolize.errors import ImageError

AT_NAME, AT_STMT_LIST, AT_LOW_PC, AT_HIGH_PC, AT_COMP_DIR = 0x03, 0x10, 0x11, 0x12, 0x1B
AT_RANGES, AT_STR_OFFSETS_BASE, AT_ADDR_BASE, AT_RNGLISTS_BASE = 0x55, 0x72, 0x73, 0x74
_FORM_ADDR, _FORM_STRING, _FORM_REF_ADDR, _FORM_RNGLISTX = 0x01, 0x08, 0x10, 0x23
_STRING_SECTIONS = {0x0E: ".debug_str", 0x1F: ".debug_line_str"}
_INDEXED_STRINGS = (0x1A, 0x25, 0x26, 0x27, 0x28)
_INDEXED_ADDRESSES = (0x1B, 0x29, 0x2A, 0x2B, 0x2C)
_LOCAL_REFERENCES = range(0x11, 0x16)
_UNITS_WITH_ID = (4, 5)  # skeleton, split
_TYPE_UNITS = (2, 6)
_NEW_BASE = 2**64 - 1
# Reading a byte of a table costs 1. The other costs follow the memory that each thing takes.
_BUDGET, _BUDGET_PER_BYTE = 8 << 20, 4
_UNIT_COST, _RANGE_COST = 128, 16
_CHARACTERS_PER_COST = 8

Span = tuple[int, int]


class Dwarf:
    """An image's debugging sections, each read when first needed."""

    def __init__(
        self, path: Path, stored_size: int, read_section: Callable[[str], SectionData | None]
    ) -> None:
        self._path = path
        self._read_section = read_section
        self._sections: dict[str, bytes] = {}
        self._budget = _BUDGET + _BUDGET_PER_BYTE * stored_size
        self.units = list(self._read_units())

    def spend(self, work: int) -> None:
        """Any number of entries can point at one table, so a small file could ask for endless
        time and memory."""
        self._budget -= work
        if self._budget < 0:
            raise ImageError(
                f"the DWARF of {self._path} takes more work than any sound file of its size; "
                "build it again, or remove the DWARF with objcopy --strip-debug"
            )

    def section(self, name: str) -> bytes:
        if name not in self._sections:
            section = self._read_section(name)
            self._sections[name] = section.data if section else b""
        return self._sections[name]

    def word(self, name: str, offset: int, size: int) -> int:
        return int.from_bytes(self.section(name)[offset : offset + size], "little")

    def _read_units(self) -> Iterator["Unit"]:
        offset = 0
        while offset < len(self.section(".debug_info")):
            self.spend(_UNIT_COST)
            unit = Unit(self, offset)
            if unit.root:
                yield unit
            offset = max(unit.end, offset + 4)

    def unit_at(self, offset: int) -> "Unit":
        return self.units[bisect_right(self.units, offset, key=lambda unit: unit.offset) - 1]


class Unit:
    def __init__(self, dwarf: Dwarf, offset: int) -> None:
        self.dwarf = dwarf
        self.offset = offset
        info, abbreviations = dwarf.section(".debug_info"), dwarf.section(".debug_abbrev")
        self._entries = EntryReader(info, abbreviations, dwarf.spend)
        self.end = self._entries.enter(offset)
        usable = self._read_header(self._entries)
        self._first = self._entries.position
        self.root = self.attributes(self._first) if usable else {}
        self._base = self._address(*self.root.get(AT_LOW_PC, (_FORM_ADDR, 0)))

    def _read_header(self, reader: EntryReader) -> bool:
        self.version = reader.version = reader.fixed(2)
        self._offset_size = reader.offset_size
        kind, address_size = (reader.fixed(1), reader.fixed(1)) if self.version == 5 else (1, 0)
        reader.use_abbreviations(reader.fixed(self._offset_size))
        address_size = address_size or reader.fixed(1)
        if kind in _UNITS_WITH_ID:
            reader.fixed(8)
        return 2 <= self.version <= 5 and address_size == 8 and kind not in _TYPE_UNITS

    def attributes(self, offset: int) -> Attributes:
        return self._entries.attributes(offset, self.end)

    def scopes(self) -> list[tuple[int, int, bool]]:
        return self._entries.scopes(self._first, self.end)

    def follow(self, form: int, value: int) -> tuple["Unit", Attributes]:
        """The entry that a reference names, and its unit. One in another file is empty."""
        if form in _LOCAL_REFERENCES:
            return self, self.attributes(self.offset + value)
        unit = self.dwarf.unit_at(value)
        return (unit, unit.attributes(value)) if form == _FORM_REF_ADDR else (self, {})

    def text(self, form: int, value: int, home: str = ".debug_info") -> str:
        """A string attribute. `home` is the section that the value was read from."""
        section = home if form == _FORM_STRING else _STRING_SECTIONS.get(form)
        if form in _INDEXED_STRINGS:
            section = ".debug_str"
            value = self._indexed(".debug_str_offsets", AT_STR_OFFSETS_BASE, value)
        text = string_at(self.dwarf.section(section), value) if section else ""
        self.dwarf.spend(len(text) // _CHARACTERS_PER_COST)
        return text

    def _table_start(self, attribute: int) -> int:
        return self.root.get(attribute, (0, 0))[1]

    def _indexed(self, section: str, base: int, index: int, size: int = 0) -> int:
        size = size or self._offset_size
        return self.dwarf.word(section, self._table_start(base) + index * size, size)

    def _address(self, form: int, value: int) -> int:
        return self._listed_address(value) if form in _INDEXED_ADDRESSES else value

    def _listed_address(self, index: int) -> int:
        return self._indexed(".debug_addr", AT_ADDR_BASE, index, 8)

    def spans(self, entry: Attributes) -> list[Span]:
        """The code that an entry covers."""
        if AT_RANGES in entry:
            form, offset = entry[AT_RANGES]
            if form == _FORM_RNGLISTX:
                offset = self._indexed(".debug_rnglists", AT_RNGLISTS_BASE, offset)
                offset += self._table_start(AT_RNGLISTS_BASE)
            return list(self._range_list(offset) if self.version == 5 else self._ranges(offset))
        if AT_LOW_PC not in entry or AT_HIGH_PC not in entry:
            return []
        low, (form, high) = self._address(*entry[AT_LOW_PC]), entry[AT_HIGH_PC]
        absolute = form == _FORM_ADDR or form in _INDEXED_ADDRESSES
        return [(low, self._address(form, high) if absolute else low + high)]

    def _reader(self, section: str, offset: int) -> SectionReader:
        reader = SectionReader(self.dwarf.section(section))
        reader.seek(offset)
        return reader

    def _ranges(self, offset: int) -> Iterator[Span]:
        reader, base = self._reader(".debug_ranges", offset), self._base
        while True:
            self.dwarf.spend(_RANGE_COST)
            start, end = reader.fixed(8), reader.fixed(8)
            if not (start or end):
                return
            if start == _NEW_BASE:
                base = end
            else:
                yield base + start, base + end

    def _range_list(self, offset: int) -> Iterator[Span]:
        reader, base = self._reader(".debug_rnglists", offset), self._base
        listed = self._listed_address
        while True:
            self.dwarf.spend(_RANGE_COST)
            match reader.fixed(1):
                case 1:  # base_addressx
                    base = listed(reader.uleb())
                case 2:  # startx_endx
                    yield listed(reader.uleb()), listed(reader.uleb())
                case 3:  # startx_length
                    yield (start := listed(reader.uleb())), start + reader.uleb()
                case 4:  # offset_pair
                    yield base + reader.uleb(), base + reader.uleb()
                case 5:  # base_address
                    base = reader.fixed(8)
                case 6:  # start_end
                    yield reader.fixed(8), reader.fixed(8)
                case 7:  # start_length
                    yield (start := reader.fixed(8)), start + reader.uleb()
                case _:
                    return
