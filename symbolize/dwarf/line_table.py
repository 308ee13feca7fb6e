"""One unit's line table: its files, and the rows for given addresses."""

import posixpath
from array import array
from collections.abc import Sequence

from symbolize.dwarf.forms import SectionReader
from symbolize.dwarf.line_program import LineProgram, Opcodes
from symbolize.dwarf.units import AT_COMP_DIR, AT_STMT_LIST, Unit

_SECTION = ".debug_line"
_FORM_STRING = 0x08
_PATH, _DIRECTORY_INDEX = 1, 2
_COLUMN_COST = 8

# A path stays as (form, value) until it is asked for, since most never are.
Text = tuple[int, int]
_NO_TEXT = (0, 0)
_NO_FILE = (_NO_TEXT, 0)


class LineTable:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._reader = reader = SectionReader(unit.dwarf.section(_SECTION))
        self._end = reader.enter(unit.root[AT_STMT_LIST][1])
        unit.dwarf.spend(min(self._end, len(unit.dwarf.section(_SECTION))) - reader.position)
        version = reader.fixed(2)
        if version >= 5:
            reader.fixed(2)  # the sizes of an address and of a segment selector
        header_size = reader.fixed(reader.offset_size)
        self._program = reader.position + header_size
        self._opcodes = self._read_opcodes(version)
        self._comp_dir = unit.text(*unit.root.get(AT_COMP_DIR, _NO_TEXT))
        self._paths: dict[int, str] = {}
        if version >= 5:
            self._directories = [path for path, _ in self._described_entries()]
            self._files = self._described_entries()
        else:
            self._directories = [_NO_TEXT, *iter(self._string, _NO_TEXT)]
            self._files = [_NO_FILE, *iter(self._old_file, _NO_FILE)]

    def _read_opcodes(self, version: int) -> Opcodes:
        fixed = self._reader.fixed
        instruction_size = fixed(1)
        fixed(2 if version >= 4 else 1)  # operations per instruction, and the default is_stmt
        line_base, line_range, first_special = (fixed(1) ^ 0x80) - 0x80, fixed(1), fixed(1)
        counts = bytes(fixed(1) for _ in range(first_special - 1))
        return Opcodes(instruction_size, line_base, line_range, counts)

    def _string(self) -> Text:
        self._unit.dwarf.spend(_COLUMN_COST)
        offset = self._reader.value(_FORM_STRING)
        empty = self._reader.failed or self._reader.position == offset + 1
        return _NO_TEXT if empty else (_FORM_STRING, offset)

    def _old_file(self) -> tuple[Text, int]:
        if (name := self._string()) == _NO_TEXT:
            return _NO_FILE
        directory, _time, _size = (self._reader.uleb() for _ in range(3))
        return name, directory

    def _described_entries(self) -> list[tuple[Text, int]]:
        """A DWARF 5 list of directories or files, which begins by describing its own columns."""
        reader = self._reader
        columns = [(reader.uleb(), reader.uleb()) for _ in range(reader.fixed(1))]
        entries = []
        for _ in range(reader.uleb()):
            self._unit.dwarf.spend(_COLUMN_COST * len(columns))
            entry = {column: (form, reader.value(form)) for column, form in columns}
            if reader.failed or _PATH not in entry:
                break
            entries.append((entry[_PATH], entry.get(_DIRECTORY_INDEX, (0, 0))[1]))
        return entries

    def path(self, number: int) -> str:
        if number not in self._paths:
            self._paths[number] = self._read_path(number)
        return self._paths[number]

    def _read_path(self, number: int) -> str:
        file, index = self._files[number] if number < len(self._files) else _NO_FILE
        directory = self._directories[index] if index < len(self._directories) else _NO_TEXT
        name, folder = (self._unit.text(*text, _SECTION) for text in (file, directory))
        # Directory 0 of DWARF 5 is the unit's own, which must not be put before itself.
        home = "" if folder == self._comp_dir else self._comp_dir
        return posixpath.join(home, folder, name) if name else ""

    def rows(self, addresses: Sequence[int], opening: bool = False) -> dict[int, tuple[str, int]]:
        """The file and line of each of these sorted addresses that the table covers.

        With `opening`, those of the first row that starts at the very address.
        """
        self._reader.seek(self._program, self._end)
        program = LineProgram(self._reader, self._opcodes, array("Q", addresses))
        program.run()
        found = program.opening if opening else program.found
        return {address: (self.path(file), line) for address, (file, line) in found.items()}
