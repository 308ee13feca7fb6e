# cython: language_level=3
"""Reads DWARF's debugging information entries and their attribute values, versions 2 to 5."""

from collections.abc import Callable

import cython
from cython.cimports.libc.stdint import uint64_t

from symbolize.dwarf.cursor import Cursor

_TAG_INLINED, _TAG_SUBPROGRAM = cython.declare(cython.int, 0x1D), cython.declare(cython.int, 0x2E)
_AT_LOW_PC, _AT_RANGES = cython.declare(cython.int, 0x11), cython.declare(cython.int, 0x55)
_FORM_INDIRECT = cython.declare(uint64_t, 0x16)
_FORM_IMPLICIT_CONST = cython.declare(uint64_t, 0x21)
_MAX_ATTRIBUTES = cython.declare(cython.int, 64)

Attributes = dict[int, tuple[int, int]]  # DW_AT code -> (DW_FORM code, raw value)


class SectionReader:
    """A place in one section. Past the end of its range, reads give 0 and `failed` is true."""

    def __init__(self, content: bytes) -> None:
        self.cursor = Cursor(content, 0)
        self.offset_size = 4
        self.version = 5

    def seek(self, position: int, end: int | None = None) -> None:
        size = self.cursor.size
        self.cursor.seek(min(max(position, 0), size + 1), size if end is None else min(end, size))

    @property
    def position(self) -> int:
        return self.cursor.position

    @property
    def failed(self) -> bool:
        return self.cursor.failed

    def fixed(self, size: int) -> int:
        return self.cursor.fixed(size)

    def uleb(self) -> int:
        return self.cursor.uleb()

    def enter(self, position: int) -> int:
        """Reads the length of the unit there, and confines the reader to it. Gives its end."""
        self.seek(position)
        length = self.fixed(4)
        self.offset_size = 8 if length == 0xFFFF_FFFF else 4
        if self.offset_size == 8:
            length = self.fixed(8)
        end = self.position + length
        self.seek(self.position, end)
        return end

    def value(self, form: uint64_t) -> uint64_t:
        """A number as it is stored; for a string or a block, where it starts."""
        cursor: Cursor = self.cursor
        start: uint64_t = cursor.position
        if form in (0x0B, 0x0C, 0x11, 0x25, 0x29):  # data1 flag ref1 strx1 addrx1
            return cursor.fixed(1)
        if form in (0x05, 0x12, 0x26, 0x2A):  # data2 ref2 strx2 addrx2
            return cursor.fixed(2)
        if form in (0x27, 0x2B):  # strx3 addrx3
            return cursor.fixed(3)
        if form in (0x06, 0x13, 0x1C, 0x28, 0x2C):  # data4 ref4 ref_sup4 strx4 addrx4
            return cursor.fixed(4)
        if form in (0x01, 0x07, 0x14, 0x20, 0x24):  # addr data8 ref8 ref_sig8 ref_sup8
            return cursor.fixed(8)
        if form in (0x0E, 0x17, 0x1D, 0x1F, 0x1F20, 0x1F21):  # offsets into other sections
            return cursor.fixed(self.offset_size)
        if form == 0x10:  # ref_addr
            return cursor.fixed(8 if self.version == 2 else self.offset_size)
        if form in (0x0D, 0x0F, 0x15, 0x1A, 0x1B, 0x22, 0x23, 0x1F01, 0x1F02):  # LEB128
            return cursor.uleb()
        if form == 0x08:  # string
            while cursor.fixed(1):
                pass
        elif form in (0x09, 0x18):  # block exprloc
            cursor.skip(cursor.uleb())
        elif form in (0x0A, 0x03, 0x04):  # block1 block2 block4
            cursor.skip(cursor.fixed(1 if form == 0x0A else 2 if form == 0x03 else 4))
        elif form == 0x1E:  # data16
            cursor.skip(16)
        elif form != 0x19:  # flag_present has no bytes; an unknown form has an unknown length
            cursor.failed = True
        return start


class EntryReader(SectionReader):
    """Reads the entries of one unit of .debug_info. `spend` is charged for abbreviation bytes."""

    def __init__(self, info: bytes, abbreviations: bytes, spend: Callable[[int], None]) -> None:
        super().__init__(info)
        self.spend = spend
        self.abbrevs = Cursor(abbreviations, 0)
        self.abbrev_offsets = {}  # type: dict[int, int]
        self.next_abbrev = 0

    def use_abbreviations(self, offset: int) -> None:
        self.next_abbrev = offset

    def _seek_abbrev(self, code: uint64_t) -> cython.bint:
        """Puts `abbrevs` on the abbreviation's tag, reading the table only as far as needed."""
        abbrevs: Cursor = self.abbrevs
        start: uint64_t = self.next_abbrev
        while code not in self.abbrev_offsets:
            abbrevs.seek(self.next_abbrev, abbrevs.size)
            found: uint64_t = abbrevs.uleb()
            if not found:
                break
            self.abbrev_offsets[found] = abbrevs.position
            abbrevs.uleb()
            abbrevs.skip(1)
            while abbrevs.uleb():
                if abbrevs.uleb() == _FORM_IMPLICIT_CONST:
                    abbrevs.uleb()
            abbrevs.skip(1)
            self.next_abbrev = abbrevs.position
        if self.next_abbrev != start:
            self.spend(self.next_abbrev - start)
        offset = self.abbrev_offsets.get(code)
        if offset is None:
            return False
        abbrevs.seek(offset, abbrevs.size)
        return True

    def _read_attributes(self, into: dict | None) -> cython.bint:  # type: ignore[type-arg]
        """Goes through one entry's attributes. Says whether they give it any code."""
        has_code: cython.bint = False
        _count: cython.int
        for _count in range(_MAX_ATTRIBUTES):
            name: cython.int = self.abbrevs.uleb()
            form: uint64_t = self.abbrevs.uleb()
            if not name:
                return has_code
            if form == _FORM_INDIRECT:
                form = self.cursor.uleb()
            raw: uint64_t = (
                self.abbrevs.uleb() if form == _FORM_IMPLICIT_CONST else self.value(form)
            )
            has_code |= name in (_AT_LOW_PC, _AT_RANGES)
            if into is not None:
                into[name] = (form, raw)
        self.cursor.failed = True
        return False

    def attributes(self, position: int, end: int) -> Attributes:
        found: Attributes = {}
        self.seek(position, end)
        if self._seek_abbrev(self.cursor.uleb()):
            self.abbrevs.uleb()
            self.abbrevs.skip(1)
            self._read_attributes(found)
        return {} if self.cursor.failed else found

    def scopes(self, position: int, end: int) -> list[tuple[int, int, bool]]:
        """Each function or inlined call that has code, in order: its offset, how many others
        enclose it, and whether it is inlined."""
        found = []
        open_depths: list[int] = []
        depth: cython.int = 0
        cursor: Cursor = self.cursor
        self.seek(position, end)
        while cursor.position < cursor.end and not cursor.failed:
            offset: uint64_t = cursor.position
            code: uint64_t = cursor.uleb()
            if not code:
                depth -= 1
                if open_depths and open_depths[-1] == depth:
                    open_depths.pop()
                continue
            if not self._seek_abbrev(code):
                break
            tag: cython.int = self.abbrevs.uleb()
            has_children: cython.bint = self.abbrevs.fixed(1) != 0
            if self._read_attributes(None) and tag in (_TAG_INLINED, _TAG_SUBPROGRAM):
                found.append((offset, len(open_depths), tag == _TAG_INLINED))
                if has_children:
                    open_depths.append(depth)
            depth += has_children
        return found
