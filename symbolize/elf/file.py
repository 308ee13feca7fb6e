"""The headers of one x86-64 ELF file.

They are unpacked with `struct`: importing pyelftools alone costs more than all the work that
must be done before the first sample.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from symbolize.elf.source import MAX_INFLATED_SIZE, Source
from symbolize.errors import ImageError

FILE_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")
SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
_COMPRESSION_HEADER = struct.Struct("<IIQQ")
_NOTE_HEADER = struct.Struct("<III")

ET_EXEC, ET_DYN = 2, 3
EM_X86_64 = 62
PT_LOAD, PT_NOTE = 1, 4
PF_X, PF_W, PF_R = 1, 2, 4
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_NOTE, SHT_NOBITS = 1, 2, 3, 7, 8
SHT_DYNSYM = 11
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_COMPRESSED = 1, 2, 4, 0x800
_ELFCOMPRESS_ZLIB = 1
NT_GNU_BUILD_ID = 3
_MAX_SEGMENTS = 256
_MAX_SECTION_NAME = 128
_MAX_NOTES_SIZE = 1 << 16
MAX_NAME_LENGTH = 4096


class ProgramHeader(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int


class SectionHeader(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class DebugLink(NamedTuple):
    name: str
    checksum: int


def string_at(table: bytes, offset: int, limit: int = MAX_NAME_LENGTH) -> str:
    """The NUL-terminated text at `offset`, cut at `limit` bytes."""
    end = table.find(0, offset, offset + limit)
    return table[offset : end if end >= 0 else offset + limit].decode(errors="backslashreplace")


class ElfFile:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.path = source.path
        header = source.read(0, min(source.size, FILE_HEADER.size), "header")
        self._check_kind(header)
        fields = FILE_HEADER.unpack(header)
        self.position_independent: bool = fields[1] == ET_DYN
        self.entry: int = fields[4]
        self.program_headers = self._program_headers(fields[5], fields[10])
        self.sections = self._section_headers(fields[6], fields[12], fields[13])
        self._by_name = {section.name: section for section in reversed(self.sections)}

    def _check_kind(self, header: bytes) -> None:
        if not header.startswith(b"\x7fELF"):
            raise ImageError(f"{self.path} is not an ELF file; name the image that the guest boots")
        if header[4:5] == b"\x01":
            raise ImageError(f"{self.path} is a 32-bit ELF file; only x86-64 is supported")
        if len(header) < FILE_HEADER.size:
            raise ImageError(f"{self.path} is cut short inside its header; copy it again")
        kind, machine = FILE_HEADER.unpack(header)[1:3]
        if header[4:6] != b"\x02\x01" or machine != EM_X86_64:
            raise ImageError(f"{self.path} is for ELF machine {machine}; only x86-64 is supported")
        if kind not in (ET_EXEC, ET_DYN):
            raise ImageError(f"{self.path} is an object or core file; name the linked image")

    def _program_headers(self, offset: int, count: int) -> list[ProgramHeader]:
        if count > _MAX_SEGMENTS:
            raise ImageError(f"{self.path} has {count} segments; the limit is {_MAX_SEGMENTS}")
        table = self.source.read(offset, count * PROGRAM_HEADER.size, "program headers")
        return [ProgramHeader(*fields) for fields in PROGRAM_HEADER.iter_unpack(table)]

    def _section_headers(self, offset: int, count: int, names_index: int) -> list[SectionHeader]:
        table = self.source.read(offset, count * SECTION_HEADER.size, "section headers")
        rows = list(SECTION_HEADER.iter_unpack(table))
        if names_index >= len(rows):
            return []
        names = self.source.read(rows[names_index][4], rows[names_index][5], "section names")
        sections = [SectionHeader(string_at(names, at, _MAX_SECTION_NAME), *r) for at, *r in rows]
        self.refuse_overlap("sections", (s.size for s in sections if s.type != SHT_NOBITS))
        return sections

    def refuse_overlap(self, what: str, sizes: Iterable[int]) -> None:
        """Parts that shared their bytes would make a small file as costly as a huge one.

        Tools that patch a file may leave some overlap, so only twice the size is too much.
        """
        if (total := sum(sizes)) > 2 * self.source.size:
            raise ImageError(
                f"{self.path} is cut short or damaged: its {what} hold {total} bytes, and the "
                f"file only {self.source.size}; copy or build it again"
            )

    def section(self, name: str) -> SectionHeader | None:
        """The named section, if this file holds its content."""
        header = self._by_name.get(name)
        return header if header and header.type != SHT_NOBITS and header.size else None

    def content(self, section: SectionHeader) -> bytes:
        stored = self.source.read(section.offset, section.size, f"section {section.name}")
        return self._inflate(section, stored) if section.flags & SHF_COMPRESSED else stored

    def _inflate(self, section: SectionHeader, stored: bytes) -> bytes:
        import zstandard

        try:
            method, _, size, _ = _COMPRESSION_HEADER.unpack_from(stored)
            if not 0 < size <= MAX_INFLATED_SIZE:
                raise ImageError(
                    f"{section.name} of {self.path} unpacks to {size} bytes; the limit is "
                    f"{MAX_INFLATED_SIZE >> 20} MiB; try objcopy --decompress-debug-sections"
                )
            packed = stored[_COMPRESSION_HEADER.size :]
            if method == _ELFCOMPRESS_ZLIB:
                return zlib.decompressobj().decompress(packed, size)
            return zstandard.ZstdDecompressor().stream_reader(packed).read(size)
        except (struct.error, zlib.error, zstandard.ZstdError) as error:
            raise ImageError(f"cannot unpack {section.name} of {self.path}: {error}") from error

    @cached_property
    def debug_link(self) -> DebugLink | None:
        section = self.section(".gnu_debuglink")
        if section is None:
            return None
        content = self.content(section)
        # Only the last component: the image does not get to choose which directory root reads.
        return DebugLink(Path(string_at(content, 0)).name, int.from_bytes(content[-4:], "little"))

    @cached_property
    def build_id(self) -> bytes | None:
        wanted = (b"GNU\0", NT_GNU_BUILD_ID)
        return next((text for *key, text in self._notes() if tuple(key) == wanted and text), None)

    def _notes(self) -> Iterator[tuple[bytes, int, bytes]]:
        """Owner, type and content. Sections come first: a debug file's segments are stale."""
        areas = [(s.offset, s.size) for s in self.sections if s.type == SHT_NOTE] or [
            (p.offset, p.file_size) for p in self.program_headers if p.type == PT_NOTE
        ]
        for offset, size in areas[:_MAX_SEGMENTS]:
            notes = self.source.read(offset, min(size, _MAX_NOTES_SIZE), "notes")
            position = 0
            while position + _NOTE_HEADER.size <= len(notes):
                owner_size, text_size, kind = _NOTE_HEADER.unpack_from(notes, position)
                owner = position + _NOTE_HEADER.size
                text = owner + (owner_size + 3 & ~3)
                yield notes[owner : owner + owner_size], kind, notes[text : text + text_size]
                position = text + (text_size + 3 & ~3)
