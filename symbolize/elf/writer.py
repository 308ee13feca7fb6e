"""Writes an x86-64 ELF file, which pyelftools cannot do. Each loaded section gets a segment."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

FILE_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")
SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")

ET_EXEC, EM_X86_64, PT_LOAD, NT_GNU_BUILD_ID = 2, 62, 1, 3
PF_X, PF_W, PF_R = 1, 2, 4
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_NOTE, SHT_NOBITS = 1, 2, 3, 7, 8
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 1, 2, 4

FIRST_OFFSET = 0x1000
"""Where the first section starts in the file."""


class Section(NamedTuple):
    name: str
    data: bytes
    type: int = SHT_PROGBITS
    addresses: range | None = None
    """Where it is loaded, if it is."""
    executable: bool = False
    writable: bool = False
    link: int = 0
    info: int = 0
    entry_size: int = 0


def write_elf(sections: Sequence[Section], entry: int = 0) -> bytes:
    """The sections are numbered from 1, in this order."""
    names = "".join(f"\0{section.name}" for section in sections).encode() + b"\0.shstrtab\0"
    content, segments, headers = bytearray(FIRST_OFFSET), [], [bytes(SECTION_HEADER.size)]
    for section in *sections, Section(".shstrtab", names, SHT_STRTAB):
        name_offset = names.index(f"\0{section.name}\0".encode()) + 1
        headers.append(_section_header(section, name_offset, len(content)))
        if section.addresses is not None:
            segments.append(_program_header(section, section.addresses, len(content)))
        content += section.data + bytes(-len(section.data) % 8)
    start = _file_header(entry, len(content), len(segments), len(headers)) + b"".join(segments)
    content[: len(start)] = start
    return b"".join([content, *headers])


def _section_header(section: Section, name_offset: int, offset: int) -> bytes:
    flags, address, size, alignment = 0, 0, len(section.data), 4
    if (span := section.addresses) is not None:
        flags = SHF_ALLOC | (SHF_EXECINSTR if section.executable else 0)
        flags |= SHF_WRITE if section.writable else 0
        address, size, alignment = span.start, span.stop - span.start, 1
    links = section.link, section.info, alignment, section.entry_size
    return SECTION_HEADER.pack(name_offset, section.type, flags, address, offset, size, *links)


def _program_header(section: Section, span: range, offset: int) -> bytes:
    access = PF_R | (PF_X if section.executable else 0) | (PF_W if section.writable else 0)
    sizes = len(section.data), span.stop - span.start
    return PROGRAM_HEADER.pack(PT_LOAD, access, offset, span.start, span.start, *sizes, 1)


def _file_header(entry: int, section_table: int, segments: int, sections: int) -> bytes:
    identity = b"\x7fELF\x02\x01\x01", ET_EXEC, EM_X86_64, 1
    offsets = entry, FILE_HEADER.size, section_table
    counts = PROGRAM_HEADER.size, segments, SECTION_HEADER.size, sections, sections - 1
    return FILE_HEADER.pack(*identity, *offsets, 0, FILE_HEADER.size, *counts)
