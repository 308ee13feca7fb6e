"""Writes an ELF file that gives code our names, the way `perf inject` does for jitted code."""

import hashlib
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from agent.base.text import printable
from symbolize.elf.symbols import SYMBOL_ENTRY
from symbolize.elf.writer import (
    NT_GNU_BUILD_ID,
    SHT_NOBITS,
    SHT_NOTE,
    SHT_PROGBITS,
    SHT_STRTAB,
    SHT_SYMTAB,
    Section,
    write_elf,
)

_GLOBAL_FUNCTION = 0x12
_TEXT_INDEX, _STRTAB_INDEX = 1, 3


class Symbol(NamedTuple):
    address: int
    size: int
    name: str


class Elf(NamedTuple):
    """A generated file, whose one section of code is linked at [start, start + size)."""

    name: str
    start: int
    size: int
    build_id: bytes
    content: bytes


def build_elf(
    name: str,
    span: range,
    code: bytes,
    symbols: Iterable[Symbol],
    debug_sections: Mapping[str, bytes] | None = None,
) -> Elf:
    """`code` fills `span`, or is empty: then the file has names but nothing to disassemble."""
    table, names = _symbol_table(symbols, span)
    sections = [
        Section(".text", code, SHT_PROGBITS if code else SHT_NOBITS, span, executable=True),
        Section(
            ".symtab", table, SHT_SYMTAB, link=_STRTAB_INDEX, info=1, entry_size=SYMBOL_ENTRY.size
        ),
        Section(".strtab", names, SHT_STRTAB),
        *(Section(title, data) for title, data in (debug_sections or {}).items()),
    ]
    # perf compares this id, so it never names samples from a file that has since changed.
    digest = hashlib.sha256(repr(span).encode())
    for section in sections:
        digest.update(section.data)
    build_id = digest.digest()[:20]
    note = struct.pack("<III4s", 4, len(build_id), NT_GNU_BUILD_ID, b"GNU") + build_id
    sections.append(Section(".note.gnu.build-id", note, SHT_NOTE))
    return Elf(name, span.start, span.stop - span.start, build_id, write_elf(sections, span.start))


def _symbol_table(symbols: Iterable[Symbol], span: range) -> tuple[bytes, bytes]:
    table, names = bytearray(SYMBOL_ENTRY.size), bytearray(1)
    for start, end, name in _without_overlaps(symbols, span):
        table += SYMBOL_ENTRY.pack(len(names), _GLOBAL_FUNCTION, 0, _TEXT_INDEX, start, end - start)
        # perf and objdump print names to the terminal as they are.
        names += printable(name).encode() + b"\0"
    return bytes(table), bytes(names)


def _without_overlaps(symbols: Iterable[Symbol], span: range) -> Iterator[tuple[int, int, str]]:
    """perf cannot search nested symbols, so an outer one is cut around each one inside it."""
    position = span.start
    open_symbols: list[tuple[int, str]] = []
    for address, size, name in [*sorted(set(symbols)), Symbol(span.stop, 0, "")]:
        limit = min(address, span.stop)
        while open_symbols and position < limit:
            end, current = open_symbols[-1]
            if end > position:
                yield position, min(end, limit), current
                position = min(end, limit)
            if end <= limit:
                open_symbols.pop()
        position = max(position, limit)
        open_symbols.append((address + max(size, 1), name))
