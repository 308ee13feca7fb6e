"""What an ELF file's headers say, as plain values. Types have their names, such as "PT_LOAD"."""

from typing import NamedTuple


class ProgramHeader(NamedTuple):
    type: str | int
    offset: int
    address: int
    file_size: int
    memory_size: int
    executable: bool
    writable: bool


class SectionHeader(NamedTuple):
    name: str
    type: str | int
    address: int
    offset: int
    size: int
    link: int
    alignment: int
    entry_size: int
    loaded: bool
    executable: bool
    compressed: bool


class SectionData(NamedTuple):
    address: int
    data: bytes


class DebugLink(NamedTuple):
    name: str
    checksum: int
