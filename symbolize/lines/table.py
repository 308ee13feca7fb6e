"""One unit's line table: its files, and the rows for given addresses."""

import posixpath
from array import array
from collections.abc import Sequence

from symbolize.lines.forms import Reader
from symbolize.lines.program import Machine, Opcodes
from symbolize.lines.units import AT_COMP_DIR, AT_STMT_LIST, Unit

_SECTION = ".debug_line"
_FORM_STRING = 0x08
_PATH, _DIRECTORY_INDEX = 1, 2
_MAX_FILES = 1 << 16


class LineTable:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._reader = reader = Reader(unit.dwarf.section(_SECTION))
        self._end = reader.enter(unit.root[AT_STMT_LIST][1])
        version = reader.fixed(2)
        if version >= 5:
            reader.fixed(2)  # the sizes of an address and of a segment selector
        header_size = reader.fixed(reader.offset_size)
        self._program = reader.position + header_size
        self._opcodes = self._read_opcodes(version)
        self._home = unit.text(*unit.root.get(AT_COMP_DIR, (0, 0)))
        if version >= 5:
            self._directories = [path for path, _ in self._described_entries()]
            self._files = self._described_entries()
        else:
            self._directories = ["", *iter(self._string, "")]
            self._files = [("", 0), *iter(self._old_file, ("", 0))]

    def _read_opcodes(self, version: int) -> Opcodes:
        fixed = self._reader.fixed
        instruction_size = fixed(1)
        fixed(2 if version >= 4 else 1)  # operations per instruction, and the default is_stmt
        line_base, line_range, first_special = (fixed(1) ^ 0x80) - 0x80, fixed(1), fixed(1)
        counts = bytes(fixed(1) for _ in range(first_special - 1))
        return Opcodes(instruction_size, line_base, line_range, counts)

    def _string(self) -> str:
        offset = self._reader.value(_FORM_STRING)
        return "" if self._reader.failed else self._unit.text(_FORM_STRING, offset, _SECTION)

    def _old_file(self) -> tuple[str, int]:
        name = self._string()
        directory, _time, _size = (self._reader.uleb() if name else 0 for _ in range(3))
        return name, directory

    def _described_entries(self) -> list[tuple[str, int]]:
        """A DWARF 5 list of directories or files, which begins by describing its own columns."""
        reader = self._reader
        columns = [(reader.uleb(), reader.uleb()) for _ in range(reader.fixed(1))]
        entries = []
        for _ in range(min(reader.uleb(), _MAX_FILES)):
            entry = {column: (form, reader.value(form)) for column, form in columns}
            if reader.failed or _PATH not in entry:
                break
            path = self._unit.text(*entry[_PATH], _SECTION)
            entries.append((path, entry.get(_DIRECTORY_INDEX, (0, 0))[1]))
        return entries

    def path(self, number: int) -> str:
        name, directory = self._files[number] if number < len(self._files) else ("", 0)
        folder = self._directories[directory] if directory < len(self._directories) else ""
        # Directory 0 of DWARF 5 is the unit's own, which must not be put before itself.
        home = "" if folder == self._home else self._home
        return posixpath.join(home, folder, name) if name else ""

    def rows(self, addresses: Sequence[int]) -> dict[int, tuple[str, int]]:
        """The file and line of each of these sorted addresses that the table covers."""
        self._reader.seek(self._program, self._end)
        found = Machine(self._reader, self._opcodes, array("Q", addresses)).run()
        return {address: (self.path(file), line) for address, (file, line) in found.items()}
