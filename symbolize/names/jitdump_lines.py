"""The source lines of one jitted function, from its debug record."""

import re
import struct
from operator import attrgetter
from typing import NamedTuple

# address, number of entries
_HEADER = struct.Struct("<QQ")
# address, line, an unused discriminator; the file's name follows
_ENTRY = struct.Struct("<QI4x")
# In place of a name, this means the file of the previous entry.
_SAME_FILE = b"\xff"

# V8 adds the size of the ELF header that `perf inject` puts before the code.
_V8_SHIFT = 64
_V8_NAME = re.compile(r"\S* (.+?):\d+(:\d+)?")


class JitLine(NamedTuple):
    offset: int
    """From the start of the function. The line holds until the next entry."""
    file: str
    line: int


def read_lines(record: bytes, name: str, size: int, from_v8: bool) -> tuple[JitLine, ...]:
    """The lines in order, or none at all if any lies outside the function."""
    if not from_v8:
        return _entries(record, size, 0)
    lines = _entries(record, size, _V8_SHIFT)
    if lines and all(line.file.isprintable() and "\\x" not in line.file for line in lines):
        return lines
    return _entries(_repair_file_names(record, name), size, _V8_SHIFT)


def _entries(record: bytes, size: int, shift: int) -> tuple[JitLine, ...]:
    lines, position, file = [], _HEADER.size, ""
    try:
        start, count = _HEADER.unpack_from(record)
        for _ in range(count):
            address, line = _ENTRY.unpack_from(record, position)
            end = record.index(0, position + _ENTRY.size)
            if (name := record[position + _ENTRY.size : end]) != _SAME_FILE:
                file = name.decode(errors="backslashreplace")
            lines.append(JitLine(address - start - shift, file, line))
            position = end + 1
    except (struct.error, ValueError):
        return ()
    if any(record[position:]) or not all(0 <= line.offset <= size for line in lines):
        return ()
    return tuple(sorted(lines, key=attrgetter("offset")))


def _repair_file_names(record: bytes, name: str) -> bytes:
    """Node.js 18 and 20 write stray bytes, zeros among them, for the file name of a user's script.

    They are as long as the real name, which is also a part of the function's name.
    """
    if not (match := _V8_NAME.fullmatch(name)):
        return b""
    file, first = match[1].encode(), _HEADER.size + _ENTRY.size
    stray = record[first : first + len(file)]
    return record[:first] + record[first:].replace(stray + b"\0", file + b"\0")
