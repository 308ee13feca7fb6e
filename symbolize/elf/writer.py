"""Wraps a stretch of memory in an ELF file, so that it opens like any other image."""

from collections.abc import Sequence
from typing import NamedTuple

from symbolize.elf import file as elf


class Piece(NamedTuple):
    """Becomes a section, and a segment of the same extent."""

    name: str
    addresses: range
    executable: bool = False
    writable: bool = False


def write_elf(base: int, memory: bytearray, pieces: Sequence[Piece]) -> bytes:
    """The file is the header, `memory` (which lay at `base`), the names and the two tables."""
    names = b"\0"
    segments, sections = [], [bytes(elf.SECTION_HEADER.size)]
    for name, addresses, executable, writable in pieces:
        start, size = addresses.start, len(addresses)
        offset = elf.FILE_HEADER.size + start - base
        access = elf.PF_R | elf.PF_X * executable | elf.PF_W * writable
        flags = elf.SHF_ALLOC | elf.SHF_EXECINSTR * executable | elf.SHF_WRITE * writable
        segments.append(
            elf.PROGRAM_HEADER.pack(elf.PT_LOAD, access, offset, start, start, size, size, 1)
        )
        sections.append(_section(len(names), elf.SHT_PROGBITS, flags, start, offset, size))
        names += name.encode() + b"\0"
    names_offset = elf.FILE_HEADER.size + len(memory)
    sections.append(_section(0, elf.SHT_STRTAB, 0, 0, names_offset, len(names)))
    header = _header(names_offset + len(names), len(segments), len(sections))
    return b"".join((header, memory, names, *segments, *sections))


def _section(name: int, kind: int, flags: int, address: int, offset: int, size: int) -> bytes:
    return elf.SECTION_HEADER.pack(name, kind, flags, address, offset, size, 0, 0, 1, 0)


def _header(tables: int, segments: int, sections: int) -> bytes:
    identity = (b"\x7fELF\x02\x01\x01", elf.ET_EXEC, elf.EM_X86_64, 1)
    offsets = (0, tables, tables + segments * elf.PROGRAM_HEADER.size)
    counts = (elf.PROGRAM_HEADER.size, segments, elf.SECTION_HEADER.size, sections, sections - 1)
    return elf.FILE_HEADER.pack(*identity, *offsets, 0, elf.FILE_HEADER.size, *counts)
