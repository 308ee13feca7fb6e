"""A linked x86-64 program as it is loaded: a guest's kernel, an executable or a shared library.

All addresses are link-time addresses.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from symbolize.dwarf.bounds import Bounds
from symbolize.dwarf.frame_section import function_bounds
from symbolize.dwarf.units import Dwarf
from symbolize.elf.debug_file import embedded_symbols, find_debug_file
from symbolize.elf.file import ElfFile
from symbolize.elf.headers import ProgramHeader, SectionData
from symbolize.elf.source import BufferSource, ByteSource, open_source
from symbolize.elf.symbols import SymbolTable
from symbolize.elf.text_hash import Span, covers_most, hash_spans, without_overlaps
from symbolize.errors import ImageError

# Up to this size the loaded bytes are copied at once, so that the file may then change freely.
_COPY_LIMIT = 32 << 20
GUEST_MEMORY = Path("[guest memory]")


class Segment:
    """A loadable segment. `data` is the part that the file holds; the rest is zero at start."""

    def __init__(self, header: ProgramHeader, source: ByteSource) -> None:
        self.address = header.address
        self.memory_size = header.memory_size
        self.file_offset = header.offset
        self.file_size = min(header.file_size, header.memory_size)
        self.executable = header.executable
        self.writable = header.writable
        self._source = source

    @cached_property
    def data(self) -> bytes:
        return self._source.read(self.file_offset, self.file_size, "segments")

    def read(self, offset: int, size: int) -> bytes:
        size = min(size, self.file_size - offset)
        if "data" in vars(self):
            return self.data[offset : offset + size]
        return self._source.read(self.file_offset + offset, size, "segments")


class Image:
    def __init__(self, elf: ElfFile) -> None:
        self.elf = elf
        self.debug_file: ElfFile | None = None
        self.rejected_debug_files: tuple[Path, ...] = ()
        self.bounds = Bounds(self.section, self.text_end)
        self.path = elf.path
        self.entry = elf.entry
        self.position_independent = elf.position_independent
        self.build_id = elf.build_id
        loaded = [p for p in elf.program_headers if p.type == "PT_LOAD" and p.memory_size]
        self.segments = [Segment(header, elf.source) for header in loaded]
        self.text_ranges = self._find_text()
        if not self.text_ranges:
            raise ImageError(
                f"{self.path} holds no code; if it is a debug file, name the image itself "
                "and keep this file beside it"
            )
        elf.refuse_overlap("segments", (segment.file_size for segment in self.segments))
        if any(segment.address + segment.memory_size > 2**64 for segment in self.segments):
            raise ImageError(f"{self.path} has a segment past the last address; build it again")

    def _find_text(self) -> list[tuple[int, int]]:
        """Sorted (start, end) pairs. Sections are finer: a segment may mix code and data."""
        code = [s for s in self.elf.sections if s.loaded and s.executable]
        spans = [(s.address, s.size) for s in code if self.elf.section(s.name)]
        if not code:
            spans = [(s.address, s.file_size) for s in self.segments if s.executable]
        ranges: list[tuple[int, int]] = []
        for start, size in sorted(spans):
            segment = self.segment_at(start)
            if segment and size and (not ranges or start >= ranges[-1][1]):
                ranges.append((start, min(start + size, segment.address + segment.file_size)))
        return ranges

    def is_text(self, address: int) -> bool:
        return self.text_end(address) is not None

    def text_end(self, address: int) -> int | None:
        """The end of the text range that holds `address`."""
        index = bisect_right(self.text_ranges, (address, math.inf)) - 1
        return end if index >= 0 and address < (end := self.text_ranges[index][1]) else None

    def segment_at(self, address: int) -> Segment | None:
        """The segment whose bytes in the file include `address`."""
        return next((s for s in self.segments if 0 <= address - s.address < s.file_size), None)

    def read(self, address: int, size: int) -> bytes:
        """The loaded bytes at `address`: fewer, or none, where the segment ends first."""
        segment = self.segment_at(address)
        return segment.read(address - segment.address, size) if segment and size > 0 else b""

    @cached_property
    def absolute_addresses(self) -> range:
        """The numbers that are addresses when an instruction holds them."""
        first = min(segment.address for segment in self.segments)
        end = max(segment.address + segment.memory_size for segment in self.segments)
        return range(1, 1) if self.position_independent else range(first, end)

    def has_section(self, name: str) -> bool:
        return any(elf and elf.section(name) for elf in (self.elf, self.debug_file))

    def section(self, name: str) -> SectionData | None:
        """The named section, unpacked, from the image or else from its debug file."""
        for elf in (self.elf, self.debug_file):
            if elf and (header := elf.section(name)):
                loaded = self.read(header.address, header.size) if header.loaded else b""
                return SectionData(header.address, loaded or elf.content(header))
        return None

    def dwarf(self) -> Dwarf:
        """A new reader, which holds the sections that it reads for as long as it lives."""
        stored_size = sum(elf.source.size for elf in (self.elf, self.debug_file) if elf)
        return Dwarf(self.path, stored_size, self.section)

    @property
    def from_memory(self) -> bool:
        return self.path == GUEST_MEMORY

    @property
    def stripped(self) -> bool:
        """True when neither the image nor a debug file has a full symbol table."""
        return not self.has_section(".symtab")

    @cached_property
    def symbols(self) -> SymbolTable:
        """The full symbol table, from the debug file if need be, or else the dynamic one."""
        files = (elf for elf in (self.elf, self.debug_file) if elf and elf.section(".symtab"))
        owner = next(files, None)
        return SymbolTable.of(owner) if owner else SymbolTable.of(self.elf, dynamic=True)

    @cached_property
    def embedded_symbols(self) -> SymbolTable:
        """What a stripped file keeps in .gnu_debugdata, to go with its dynamic symbols."""
        table = embedded_symbols(self.elf) if self.stripped else SymbolTable()
        return table if table and self.bounds.agree_with(table) else SymbolTable()

    @cached_property
    def text_hash(self) -> str:
        """The same for a file, its stripped copy and, mostly, what a guest's memory yields."""
        functions = self._loaded_functions()
        enough = self.from_memory or covers_most(functions, self.text_ranges)
        return hash_spans(self.read, functions if enough else self.text_ranges)

    def has_text_hash(self, text_hash: str) -> bool:
        """Whether a recording that holds this hash was made of this code."""
        if text_hash == self.text_hash:
            return True
        functions = self._loaded_functions()
        return bool(functions) and text_hash == hash_spans(self.read, functions)

    def _loaded_functions(self) -> list[Span]:
        return without_overlaps(*function_bounds(None, self.section(".eh_frame")))


def open_image(path: Path, debug_dirs: Sequence[Path] = ()) -> Image:
    """Opens a plain, gzip or xz ELF file, with its separate debug file if there is one."""
    image = Image(ElfFile(open_source(path)))
    if image.stripped or not image.has_section(".debug_info"):
        # Not `image.bounds`, which must not be read until .debug_frame may have been found.
        fits = Bounds(image.section, image.text_end).agree_with
        image.debug_file, image.rejected_debug_files = find_debug_file(image.elf, debug_dirs, fits)
    if not image.position_independent and sum(s.file_size for s in image.segments) <= _COPY_LIMIT:
        _ = image.symbols, image.embedded_symbols, [segment.data for segment in image.segments]
        if image.has_section(".debug_frame"):  # which is in no segment
            _ = image.bounds.starts
    return image


def parse_image(content: bytes, path: Path) -> Image:
    """An image that is in no file, such as the vDSO. `path` only labels it."""
    return Image(ElfFile(BufferSource(path, content)))
