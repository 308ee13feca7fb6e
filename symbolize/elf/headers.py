"""What an ELF file's headers say, as plain values."""

from typing import NamedTuple


class SectionData(NamedTuple):
    address: int
    data: bytes
