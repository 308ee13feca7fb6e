"""Makes an ELF file of sections. Each one that is loaded gets a segment of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from symbolize.elf import file as elf

FIRST_OFFSET = 0x1000
"""Where the first section starts in the file."""


class Section(NamedTuple):
    name: str
    data: bytes
    type: int = elf.SHT_PROGBITS
    addresses: range | None = None
    """Where it is loaded, if it is."""
    executable: bool = False
    writable: bool = False
    link: int = 0
    info: int = 0
    entry_size: int = 0


def write_elf(sections: Sequence[Section], entry: int = 0) -> bytes:
    """The sections are numbered from 1, in this order."""
    titles = "".join(f"\0{section.name}" for section in sections).encode() + b"\0.shstrtab\0"
    content, segments, headers = bytearray(FIRST_OFFSET), [], [bytes(elf.SECTION_HEADER.size)]
    for section in *sections, Section(".shstrtab", titles, elf.SHT_STRTAB):
        title = titles.index(f"\0{section.name}\0".encode()) + 1
        headers.append(_section_header(section, title, len(content)))
        if section.addresses is not None:
            segments.append(_program_header(section, section.addresses, len(content)))
        content += section.data + bytes(-len(section.data) % 8)
    start = _file_header(entry, len(content), len(segments), len(headers)) + b"".join(segments)
    content[: len(start)] = start
    return b"".join([content, *headers])


def _section_header(section: Section, title: int, offset: int) -> bytes:
    flags, address, size, alignment = 0, 0, len(section.data), 4
    if (span := section.addresses) is not None:
        flags = elf.SHF_ALLOC | elf.SHF_EXECINSTR * section.executable
        flags |= elf.SHF_WRITE * section.writable
        address, size, alignment = span.start, span.stop - span.start, 1
    links = section.link, section.info, alignment, section.entry_size
    return elf.SECTION_HEADER.pack(title, section.type, flags, address, offset, size, *links)


def _program_header(section: Section, span: range, offset: int) -> bytes:
    access = elf.PF_R | elf.PF_X * section.executable | elf.PF_W * section.writable
    sizes = len(section.data), span.stop - span.start
    return elf.PROGRAM_HEADER.pack(elf.PT_LOAD, access, offset, span.start, span.start, *sizes, 1)


def _file_header(entry: int, section_table: int, segments: int, sections: int) -> bytes:
    identity = b"\x7fELF\x02\x01\x01", elf.ET_EXEC, elf.EM_X86_64, 1
    offsets = entry, elf.FILE_HEADER.size, section_table
    counts = elf.PROGRAM_HEADER.size, segments, elf.SECTION_HEADER.size, sections, sections - 1
    return elf.FILE_HEADER.pack(*identity, *offsets, 0, elf.FILE_HEADER.size, *counts)
