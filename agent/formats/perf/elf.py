"""Writes an ELF file that gives code our names, the way `perf inject` does for jitted code."""

import hashlib
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from agent.text import printable

# Where the code starts in the file.
TEXT_OFFSET = 0x1000

_FILE_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")
_SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")

_IDENTITY = b"\x7fELF\x02\x01\x01"
_ET_EXEC, _EM_X86_64, _PT_LOAD, _READ_EXECUTE = 2, 62, 1, 5
_PROGBITS, _SYMTAB, _STRTAB, _NOTE, _NOBITS = 1, 2, 3, 7, 8
_ALLOC_EXECUTE = 6
_GLOBAL_FUNCTION = 0x12
_NT_GNU_BUILD_ID = 3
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


class _Section(NamedTuple):
    name: str
    type: int
    data: bytes
    link: int = 0
    info: int = 0
    entry_size: int = 0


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
        _Section(".text", _PROGBITS if code else _NOBITS, code),
        _Section(".symtab", _SYMTAB, table, _STRTAB_INDEX, 1, _SYMBOL.size),
        _Section(".strtab", _STRTAB, names),
        *(_Section(title, _PROGBITS, data) for title, data in (debug_sections or {}).items()),
    ]
    # perf compares this id, so it never names samples from a file that has since changed.
    digest = hashlib.sha256(repr(span).encode())
    for section in sections:
        digest.update(section.data)
    build_id = digest.digest()[:20]
    note = struct.pack("<III4s", 4, len(build_id), _NT_GNU_BUILD_ID, b"GNU") + build_id
    sections.append(_Section(".note.gnu.build-id", _NOTE, note))
    return Elf(name, span.start, span.stop - span.start, build_id, _link(sections, span))


def _symbol_table(symbols: Iterable[Symbol], span: range) -> tuple[bytes, bytes]:
    table, names = bytearray(_SYMBOL.size), bytearray(1)
    for start, end, name in _without_overlaps(symbols, span):
        table += _SYMBOL.pack(len(names), _GLOBAL_FUNCTION, 0, _TEXT_INDEX, start, end - start)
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


def _link(sections: list[_Section], span: range) -> bytes:
    titles = "".join(f"\0{section.name}" for section in sections).encode() + b"\0.shstrtab\0"
    content, headers = bytearray(TEXT_OFFSET), [bytes(_SECTION_HEADER.size)]
    text_size = span.stop - span.start
    for name, kind, data, link, info, entry_size in (
        *sections,
        _Section(".shstrtab", _STRTAB, titles),
    ):
        if name == ".text":
            place, alignment = (_ALLOC_EXECUTE, span.start, TEXT_OFFSET, text_size), 1
        else:
            place, alignment = (0, 0, len(content), len(data)), 4
        title = titles.index(f"\0{name}\0".encode()) + 1
        headers.append(_SECTION_HEADER.pack(title, kind, *place, link, info, alignment, entry_size))
        content += data + bytes(-len(data) % 8)
    _FILE_HEADER.pack_into(
        content,
        0,
        *(_IDENTITY, _ET_EXEC, _EM_X86_64, 1, span.start, _FILE_HEADER.size, len(content), 0),
        *(_FILE_HEADER.size, _PROGRAM_HEADER.size, 1),
        *(_SECTION_HEADER.size, len(headers), len(headers) - 1),
    )
    _PROGRAM_HEADER.pack_into(
        content,
        _FILE_HEADER.size,
        *(_PT_LOAD, _READ_EXECUTE, TEXT_OFFSET, span.start, span.start),
        *(len(sections[0].data), text_size, 1),
    )
    return b"".join([content, *headers])
