"""Parses the ELF container with pyelftools.

Left to itself, pyelftools seeks, reads and follows links as far as the headers say. So it is never
given the file, only one part at a time whose size has been checked.
"""

import copy
import io
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.construct import Construct, ConstructError, Container
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_E_MACHINE
from elftools.elf.notes import iter_notes
from elftools.elf.sections import Section

from symbolize.elf.headers import DebugLink, ProgramHeader, SectionHeader
from symbolize.elf.source import MAX_INFLATED_SIZE, ByteSource
from symbolize.elf.strings import string_at
from symbolize.errors import ImageError

_FILE_HEADER_SIZE = 64
_MAX_SEGMENTS = 256
_MAX_SECTION_NAME = 128
_MALFORMED = (ELFError, ConstructError)  # pyelftools has its own copy of construct


class ElfParser:
    """Raises ImageError unless the source is x86-64 and, without `core`, a linked program."""

    def __init__(self, source: ByteSource, core: bool = False) -> None:
        self._source = source
        self._elf = _parse_file_header(source)
        if not core and self._elf["e_type"] not in ("ET_EXEC", "ET_DYN"):
            raise ImageError(f"{source.path} is an object or core file; name the linked image")
        self.position_independent: bool = self._elf["e_type"] == "ET_DYN"
        self.entry: int = self._elf["e_entry"]

    def program_headers(self) -> list[ProgramHeader]:
        elf, count = self._elf, self._elf["e_phnum"]
        if count > _MAX_SEGMENTS:
            raise ImageError(
                f"{self._source.path} has {count} segments; the limit is {_MAX_SEGMENTS}"
            )
        rows = self._table(elf.structs.Elf_Phdr, elf["e_phoff"], count, "program headers")
        return list(map(_program_header, rows))

    def section_headers(self) -> list[SectionHeader]:
        elf, index = self._elf, self._elf["e_shstrndx"]
        rows = self._table(elf.structs.Elf_Shdr, elf["e_shoff"], elf["e_shnum"], "section headers")
        if index >= len(rows):
            return []
        names = self._source.read(rows[index].sh_offset, rows[index].sh_size, "section names")
        return [_section_header(row, names) for row in rows]

    def _table(self, row: Construct, offset: int, count: int, what: str) -> list[Any]:
        stream = io.BytesIO(self._source.read(offset, count * row.sizeof(), what))
        return [row.parse_stream(stream) for _ in range(count)]

    def decompress(self, name: str, stored: bytes) -> bytes:
        """The content of a compressed section."""
        import zstandard

        what, layout = f"{name} of {self._source.path}", self._elf.structs.Elf_Chdr
        try:
            header = layout.parse(stored)
            if not 0 < header.ch_size <= MAX_INFLATED_SIZE:
                raise ImageError(
                    f"{what} unpacks to {header.ch_size} bytes; the limit is "
                    f"{MAX_INFLATED_SIZE >> 20} MiB; try objcopy --decompress-debug-sections"
                )
            if header.ch_type != "ELFCOMPRESS_ZLIB":  # the only method that pyelftools knows
                reader = zstandard.ZstdDecompressor().stream_reader(stored[layout.sizeof() :])
                return reader.read(header.ch_size)
            whole = Container(
                sh_type="SHT_PROGBITS",
                sh_flags=SH_FLAGS.SHF_COMPRESSED,
                sh_offset=0,
                sh_size=len(stored),
            )
            return Section(whole, name, self._reading(stored)).data()
        except (*_MALFORMED, zlib.error, zstandard.ZstdError) as error:
            raise ImageError(f"cannot unpack {what}: {error}") from error

    def debug_link(self, content: bytes) -> DebugLink | None:
        try:
            link = self._elf.structs.Gnu_debuglink.parse(content)
        except _MALFORMED:
            return None
        # Only the last component: the image does not get to choose which directory root reads.
        return DebugLink(Path(string_at(link.filename, 0)).name, link.checksum)

    def build_ids(self, notes: bytes) -> Iterator[bytes]:
        """Those that come before any malformed note."""
        with suppress(*_MALFORMED):
            for note in iter_notes(self._reading(notes), 0, len(notes)):
                if (note["n_name"], note["n_type"]) == ("GNU", "NT_GNU_BUILD_ID"):
                    yield note["n_descdata"]

    def _reading(self, part: bytes) -> ELFFile:
        """This file as pyelftools knows it, but with only `part` to read from."""
        elf = copy.copy(self._elf)
        elf.stream = io.BytesIO(part)
        return elf


def _parse_file_header(source: ByteSource) -> ELFFile:
    path, header = source.path, source.read(0, min(source.size, _FILE_HEADER_SIZE), "header")
    if not header.startswith(b"\x7fELF"):
        raise ImageError(f"{path} is not an ELF file; name the image that the guest boots")
    if header.startswith(b"\x7fELF\x01"):
        raise ImageError(f"{path} is a 32-bit ELF file; only x86-64 is supported")
    if len(header) < _FILE_HEADER_SIZE:
        raise ImageError(f"{path} is cut short inside its header; copy it again")
    try:
        elf = ELFFile(io.BytesIO(header))
    except _MALFORMED as error:
        raise ImageError(f"{path} has a damaged header ({error}); copy it again") from error
    if elf["e_machine"] != "EM_X86_64" or not elf.little_endian:
        machine = ENUM_E_MACHINE.get(elf["e_machine"], elf["e_machine"])
        raise ImageError(f"{path} is for ELF machine {machine}; only x86-64 is supported")
    return elf


def _program_header(row: Any) -> ProgramHeader:
    return ProgramHeader(
        type=row.p_type,
        offset=row.p_offset,
        address=row.p_vaddr,
        file_size=row.p_filesz,
        memory_size=row.p_memsz,
        executable=bool(row.p_flags & P_FLAGS.PF_X),
        writable=bool(row.p_flags & P_FLAGS.PF_W),
    )


def _section_header(row: Any, names: bytes) -> SectionHeader:
    return SectionHeader(
        name=string_at(names, row.sh_name, _MAX_SECTION_NAME),
        type=row.sh_type,
        address=row.sh_addr,
        offset=row.sh_offset,
        size=row.sh_size,
        link=row.sh_link,
        alignment=row.sh_addralign,
        entry_size=row.sh_entsize,
        loaded=bool(row.sh_flags & SH_FLAGS.SHF_ALLOC),
        executable=bool(row.sh_flags & SH_FLAGS.SHF_EXECINSTR),
        compressed=bool(row.sh_flags & SH_FLAGS.SHF_COMPRESSED),
    )
