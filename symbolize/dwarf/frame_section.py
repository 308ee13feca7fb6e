# cython: language_level=3
"""The entries of .eh_frame and .debug_frame: an FDE for each function, and the CIEs they share.

Unikernels have no .eh_frame_hdr, so the entries are found by going through the section.
A malformed entry is left out, and its function is then treated as having no CFI.
"""

from array import array
from collections.abc import Sequence

import cython
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.symbolize.x86_64.registers import RIP

from symbolize.dwarf.cursor import Cursor
from symbolize.elf.headers import SectionData

# A CIE is run again for each of its functions, so a long one would make the work quadratic.
_LONGEST_CIE = cython.declare(uint64_t, 256)


class FrameSection:
    """One section. `loaded` is true for .eh_frame, whose layout differs a little."""

    def __init__(self, content: bytes, address: int, loaded: bool) -> None:
        self.cursor = Cursor(content, address)
        self.loaded = loaded
        self.common = len(content)

    def functions(self) -> list[tuple[int, int, int]]:
        """(start, end, offset in the section) of each FDE, in order of address."""
        found = []
        offset: uint64_t = 0
        while self._enter(offset):
            following: uint64_t = self.cursor.end
            # The linker leaves the .debug_frame entry of a discarded function, at address 0.
            if self.read_function(offset) and (self.loaded or self.start):
                found.append((self.start, self.end, offset))
            offset = following
        found.sort()
        return found

    def _enter(self, offset: uint64_t) -> cython.int:
        """Confines the cursor to an entry. Gives the size of its id field, or 0 if it is cut."""
        cursor: Cursor = self.cursor
        cursor.seek(offset, cursor.size)
        length: uint64_t = cursor.fixed(4)
        wide: cython.bint = length + 1 == 1 << 32
        if wide:
            length = cursor.fixed(8)
        if cursor.failed or length > cursor.size - cursor.position:
            return 0
        cursor.seek(cursor.position, cursor.position + length)
        return 8 if wide and not self.loaded else 4

    def read_function(self, offset: uint64_t) -> cython.bint:
        """Reads an FDE and its CIE, and leaves the cursor on the FDE's instructions."""
        cursor: Cursor = self.cursor
        id_size: cython.int = self._enter(offset)
        here: uint64_t = cursor.position
        end: uint64_t = cursor.end
        link: uint64_t = cursor.fixed(id_size)
        if cursor.failed or not id_size or (self.loaded and not link):
            return False
        common: uint64_t = here - link if self.loaded else link
        if common != self.common:
            self.common = common
            self.usable = self._read_common(common)
        if not self.usable:
            return False
        cursor.seek(here + id_size, end)
        self.start = cursor.pointer(self.encoding)
        self.end = self.start + cursor.pointer(self.encoding & 0x0F)
        if self.augmented:
            cursor.skip(cursor.uleb())
        return self.start < self.end and not cursor.failed

    def _read_common(self, offset: uint64_t) -> cython.bint:
        cursor: Cursor = self.cursor
        id_size: cython.int = self._enter(offset)
        if not id_size or cursor.end - cursor.position > _LONGEST_CIE:
            return False
        if cursor.fixed(id_size) & 0xFFFF != (0 if self.loaded else 0xFFFF):
            return False
        version: uint64_t = cursor.fixed(1)
        letters: uint64_t = cursor.position
        while cursor.fixed(1):
            pass
        if version not in (1, 3, 4) or (version == 4 and cursor.fixed(2) != 8):
            return False
        self.code_factor = cursor.uleb()
        self.data_factor = cursor.sleb()
        if cursor.uleb() != RIP or cursor.failed:
            return False
        self._read_augmentation(letters)
        self.initial_start = cursor.position
        self.initial_end = cursor.end
        return not cursor.failed

    def _read_augmentation(self, letters: uint64_t) -> cython.void:
        """`letters` is the offset of a string whose terminator has been read already."""
        cursor: Cursor = self.cursor
        self.encoding = 0
        self.signal = False
        self.augmented = cursor.data[letters] == ord("z")
        length: uint64_t = cursor.uleb() if self.augmented else 0
        start: uint64_t = cursor.position
        letters += self.augmented
        while cursor.data[letters]:
            letter: cython.uchar = cursor.data[letters]
            letters += 1
            if letter == ord("R"):
                self.encoding = cursor.fixed(1)
            elif letter == ord("P"):
                cursor.pointer(cursor.fixed(1) & 0x0F)
            elif letter == ord("L"):
                cursor.skip(1)
            elif letter == ord("S"):
                self.signal = True
            else:
                cursor.failed = True
        cursor.position = start
        cursor.skip(length)


def frame_sections(
    debug_frame: SectionData | None, eh_frame: SectionData | None
) -> list[FrameSection]:
    """Those that exist, the more trusted one last."""
    return [
        FrameSection(section.data, section.address, loaded)
        for section, loaded in ((debug_frame, False), (eh_frame, True))
        if section
    ]


def function_bounds(
    debug_frame: SectionData | None, eh_frame: SectionData | None
) -> tuple[Sequence[int], Sequence[int]]:
    """The start and the end of each function that has CFI, in order of address."""
    ends = {
        start: end
        for section in frame_sections(debug_frame, eh_frame)
        for start, end, _ in section.functions()
    }
    starts = sorted(ends)
    return array("Q", starts), array("Q", [ends[start] for start in starts])
