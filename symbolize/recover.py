"""Rebuilds an image from an x86-64 guest's own memory, when no file matches it.

Linkers lay out text, read-only data, .eh_frame and data in that order. So we read on from one
address known to be code until .eh_frame has gone by, and any tables of the guest's runtime.
"""

import re
import struct

from symbolize.dwarf.frame_section import FrameSection
from symbolize.elf.writer import Section, write_elf
from symbolize.image import GUEST_MEMORY, Image, parse_image
from symbolize.runtimes import HoldsTables, tables_test_for
from symbolize.words import PAGE_SIZE, ReadMemory

MAX_IMAGE_SIZE = 32 << 20
_BLANK_RUN = bytes(16 * PAGE_SIZE)
_PAGES_PER_READ = 8
_ENTRY_CODE_PAGES = 4  # assembly without CFI that may precede the first function
_MAX_CANDIDATES = 64
_FIRST_DATA_STEP = 64 << 10
# A CIE as every x86-64 toolchain begins one: length, id 0, version 1, "z...", 1, -8, rip.
_FIRST_CIE = re.compile(rb"[\x10-\x40]\0\0\0\0\0\0\0\x01z[PLRS]{1,4}\0\x01\x78\x10")
_CIE_PREFIX = 20
_ENTRY_HEADER = struct.Struct("<II")
_MAX_ENTRY_SIZE = 1 << 18


class _Region:
    """One stretch of guest memory, which grows at its ends until it meets a reason to stop."""

    def __init__(self, read: ReadMemory, address: int) -> None:
        self.start = address - address % PAGE_SIZE
        self.data = bytearray()
        self._read = read
        self._at_end = False

    def grow_to(self, size: int) -> bool:
        """Grows upwards until it holds `size` bytes. Says whether it got there."""
        while len(self.data) < size and not self._at_end:
            chunk = self._fetch(self.start + len(self.data), _PAGES_PER_READ)
            chunk = chunk or self._fetch(self.start + len(self.data), 1)
            self.data += chunk
            self._at_end = not chunk
        return len(self.data) >= size

    def grow_down_to(self, address: int) -> bool:
        chunks = [self.data]
        while self.start > address:
            pages = min(_PAGES_PER_READ, -((address - self.start) // PAGE_SIZE))
            size = sum(map(len, chunks))
            chunk = self._fetch(self.start - pages * PAGE_SIZE, pages)
            if not chunk or size + len(chunk) > MAX_IMAGE_SIZE:
                break
            chunks.append(bytearray(chunk))
            self.start -= len(chunk)
        self.data = bytearray().join(reversed(chunks))
        return self.start <= address

    def part(self, addresses: range) -> bytes:
        return bytes(self.data[addresses.start - self.start : addresses.stop - self.start])

    def _fetch(self, address: int, pages: int) -> bytes:
        size = pages * PAGE_SIZE
        if len(self.data) + size > MAX_IMAGE_SIZE or not 0 <= address < 2**64 - size:
            return b""
        chunk = self._read(address, size) or b""
        return chunk if len(chunk) == size else b""


def image_from_memory(read: ReadMemory, pc: int, sparing: bool = False) -> Image | None:
    """The image around `pc`, an address that the guest was seen executing, if it has .eh_frame.

    A `sparing` search gives up at a run of zeros, for a guest that pays for each untouched page.
    """
    region = _Region(read, pc)
    found = _find_frame_section(region, pc, sparing)
    if found is None:
        return None
    frames, code = found
    if not region.grow_down_to(code.start):
        return None
    if holds_tables := tables_test_for(region.data):
        _grow_over_tables(region, code, frames.stop, holds_tables)
    for _ in range(_ENTRY_CODE_PAGES):
        if not any(region.data[:PAGE_SIZE]) or not region.grow_down_to(region.start - PAGE_SIZE):
            break
    text = range(region.start, min(code.stop + -code.stop % PAGE_SIZE, frames.start))
    constants = range(text.stop, frames.start)
    data = range(frames.stop, region.start + len(region.data))
    sections = [
        Section(".text", region.part(text), addresses=text, executable=True),
        Section(".rodata", region.part(constants), addresses=constants),
        Section(".eh_frame", region.part(frames), addresses=frames),
        Section(".data", region.part(data), addresses=data, writable=True),
    ]
    return parse_image(write_elf(sections), GUEST_MEMORY)


def _find_frame_section(region: _Region, pc: int, sparing: bool) -> tuple[range, range] | None:
    """The addresses of .eh_frame, and of the code that it describes."""
    searched = candidates = 0
    while candidates < _MAX_CANDIDATES:
        cie = _FIRST_CIE.search(region.data, searched)
        if cie is None:
            searched = max(searched, len(region.data) - _CIE_PREFIX)
            gives_up = sparing and region.data.endswith(_BLANK_RUN)
            if gives_up or not region.grow_to(len(region.data) + 1):
                return None
            continue
        candidates += 1
        # The CIEs further on in this section start no other, and each would be followed to its end.
        searched = max(cie.end(), end := _section_end(region, cie.start()))
        frames = range(region.start + cie.start(), region.start + end)
        code = _described_code(region, frames)
        # An ELF file embedded as data has a frame section too, but about code elsewhere.
        if code and code.start - _ENTRY_CODE_PAGES * PAGE_SIZE <= pc < code.stop + PAGE_SIZE:
            return frames, code
    return None


def _section_end(region: _Region, offset: int) -> int:
    """Follows the entries. The closing zero is optional, so any non-entry ends the section."""
    common = set()
    while region.grow_to(offset + _ENTRY_HEADER.size):
        length, link = _ENTRY_HEADER.unpack_from(region.data, offset)
        if link == 0:
            common.add(offset)
        if not 12 <= length <= _MAX_ENTRY_SIZE or (link and offset + 4 - link not in common):
            break
        if not region.grow_to(offset + 4 + length):
            break
        offset += 4 + length
    return offset


def _described_code(region: _Region, frames: range) -> range | None:
    functions = FrameSection(region.part(frames), frames.start, True).functions()
    below = [(start, end) for start, end, _ in functions if end <= frames.start]
    return range(below[0][0], max(end for _, end in below)) if below else None


def _grow_over_tables(
    region: _Region, code: range, data_start: int, holds_tables: HoldsTables
) -> None:
    offset = data_start - data_start % 8 - region.start
    size = _FIRST_DATA_STEP
    while region.grow_to(offset + size):
        if holds_tables(bytes(region.data[offset:]), region.start + offset, code):
            return
        size += max(size // 4, _FIRST_DATA_STEP)
