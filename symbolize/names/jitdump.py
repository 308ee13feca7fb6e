"""Reads jitdump files, in which a runtime describes the code that it generates.

The layout is that of Linux's tools/perf/Documentation/jitdump-specification.txt. The file is a log:
code is loaded, perhaps moved, and later overwritten by other code. So an address has a name only
together with a time.
"""

import io
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any

from symbolize.errors import ImageError
from symbolize.names.jitdump_lines import JitLine, read_lines

MAX_FILE_SIZE = 1 << 30
MAX_RECORD_SIZE = 64 << 20

_MAGIC = 0x4A695444
_EM_X86_64 = 62
_CYCLE_TIMESTAMPS = 1
_V8_PADDING = 0xDEADBEEF
_LOAD, _MOVE, _DEBUG_INFO = 0, 1, 2
_PAGE_BITS = 12

# A runtime may write a record for each of a million functions, so `struct` reads those.
# type, size, time
_RECORD_HEADER = struct.Struct("<IIQ")
# After pid, tid and vma: address, size, index.
_LOAD_FIELDS = struct.Struct("<16xQQQ")
# After pid, tid, vma and the old address: new address, size, index.
_MOVE_FIELDS = struct.Struct("<24xQQQ")


@cache
def _file_header() -> Any:
    """construct is slow to import, and most profiles involve no jitdump."""
    from construct import Int32ul, Int64ul, Struct

    return Struct(
        "magic" / Int32ul,
        "version" / Int32ul,
        "size" / Int32ul,
        "machine" / Int32ul,
        "padding" / Int32ul,
        "pid" / Int32ul,
        "time" / Int64ul,
        "flags" / Int64ul,
    )


@dataclass(frozen=True, eq=False)
class JitCode:
    """One function at one address, from `time` on."""

    name: str
    address: int
    time: int
    """CLOCK_MONOTONIC, in nanoseconds."""
    code: bytes
    lines: tuple[JitLine, ...]

    @property
    def end(self) -> int:
        return self.address + len(self.code)

    def line_at(self, address: int) -> JitLine | None:
        index = bisect_right(self.lines, address - self.address, key=attrgetter("offset"))
        return self.lines[index - 1] if index else None


class JitDump:
    """The code in one jitdump file, which may still be growing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0
        self._by_index: dict[int, JitCode] = {}
        self._by_page: defaultdict[int, list[JitCode]] = defaultdict(list)
        self._moved_away: dict[JitCode, int] = {}
        self._waiting_lines: dict[int, bytes] = {}
        self._from_v8 = False

    def refresh(self) -> list[JitCode]:
        """Read what was appended since the last call, and return the code loaded or moved in it.

        A record that is not whole yet is left for the next call. A damaged one raises ImageError,
        and all code before it stays known.
        """
        if not self.path.is_file() and self.path.exists():
            raise ImageError(f"{self.path} is not a regular file. Name the jitdump itself")
        with self.path.open("rb") as file:
            size = file.seek(0, io.SEEK_END)
            if size > MAX_FILE_SIZE:
                raise ImageError(
                    f"{self.path} is over the limit of {MAX_FILE_SIZE >> 30} GiB for a jitdump. "
                    "Try a shorter run"
                )
            file.seek(self._offset)
            data = file.read(max(size - self._offset, 0))
        placed = []
        for kind, time, body in self._records(data):
            try:
                code = self._apply(kind, time, body)
            except (struct.error, ValueError):
                raise self._damaged("does not hold what its type requires") from None
            if code:
                placed.append(code)
        return placed

    def code_at(self, address: int, time: int) -> JitCode | None:
        """The function that was at this address at this time."""
        history = self._by_page.get(address >> _PAGE_BITS, [])
        for index in reversed(range(bisect_right(history, time, key=attrgetter("time")))):
            code = history[index]
            if code.address <= address < code.end:
                gone = code in self._moved_away and self._moved_away[code] <= time
                return None if gone else code
        return None

    def sole_code_at(self, address: int) -> JitCode | None:
        """For a sample whose time is on another clock: the only function ever at this address."""
        history = self._by_page.get(address >> _PAGE_BITS, [])
        found = [code for code in history if code.address <= address < code.end]
        return found[-1] if len({code.name for code in found}) == 1 else None

    def _records(self, data: bytes) -> Iterator[tuple[int, int, bytes]]:
        start = self._offset
        if not start:
            if len(data) < _file_header().sizeof():
                return
            self._offset = self._read_header(data)
        while (position := self._offset - start) + _RECORD_HEADER.size <= len(data):
            kind, size, time = _RECORD_HEADER.unpack_from(data, position)
            if not _RECORD_HEADER.size <= size <= MAX_RECORD_SIZE:
                raise self._damaged(f"claims a size of {size} bytes")
            if position + size > len(data):
                return
            yield kind, time, data[position + _RECORD_HEADER.size : position + size]
            self._offset += size

    def _read_header(self, data: bytes) -> int:
        """Return its size."""
        header = _file_header().parse(data)
        if header.magic != _MAGIC or header.size < _file_header().sizeof():
            raise ImageError(
                f"{self.path} is not a jitdump file; runtimes name theirs jit-PID.dump"
            )
        if header.machine != _EM_X86_64:
            raise ImageError(
                f"{self.path} holds code for ELF machine {header.machine}, not for x86-64"
            )
        if header.flags & _CYCLE_TIMESTAMPS:
            raise ImageError(
                f"{self.path} is timed in CPU cycles; "
                "run the program without JITDUMP_USE_ARCH_TIMESTAMP"
            )
        self._from_v8 = header.padding == _V8_PADDING
        return header.size

    def _apply(self, kind: int, time: int, body: bytes) -> JitCode | None:
        if kind == _DEBUG_INFO:
            (address,) = struct.unpack_from("<Q", body)
            self._waiting_lines[address] = body
        elif kind == _LOAD:
            return self._load(time, body)
        elif kind == _MOVE:
            return self._move(time, body)
        return None

    def _load(self, time: int, body: bytes) -> JitCode:
        address, size, index = _LOAD_FIELDS.unpack_from(body)
        name_end = body.index(0, _LOAD_FIELDS.size)
        (code,) = struct.unpack_from(f"{size}s", body, name_end + 1)
        name = body[_LOAD_FIELDS.size : name_end].decode(errors="backslashreplace")
        record = self._waiting_lines.pop(address, None)
        lines = read_lines(record, name, size, self._from_v8) if record else ()
        return self._place(index, JitCode(name, address, time, code, lines))

    def _move(self, time: int, body: bytes) -> JitCode | None:
        address, _, index = _MOVE_FIELDS.unpack_from(body)
        old = self._by_index.get(index)
        if old is None:
            return None
        self._moved_away[old] = time
        return self._place(index, replace(old, address=address, time=time))

    def _place(self, index: int, code: JitCode) -> JitCode:
        self._by_index[index] = code
        for page in range(code.address >> _PAGE_BITS, ((code.end - 1) >> _PAGE_BITS) + 1):
            history = self._by_page[page]
            # Several threads may write the file, so times are only nearly in order.
            history.insert(bisect_right(history, code.time, key=attrgetter("time")), code)
        return code

    def _damaged(self, fault: str) -> ImageError:
        return ImageError(f"{self.path} is damaged: the record at byte {self._offset} {fault}")
