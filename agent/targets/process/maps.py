"""Lists a process's executable mappings, and finds the files behind them."""

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

VDSO = "[vdso]"

_LINE = re.compile(rb"^(\w+)-(\w+) ..(.). (\w+) \S+ (\d+) *(.*?)(?: \(deleted\))?$", re.M)


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    inode: int
    """0 for memory that belongs to no file."""
    path: str
    neighbours: tuple["Mapping", ...] = ()
    """The parts of files that touch it. A program's text that was moved still lies among them."""


def code_mappings(thread: int) -> list[Mapping]:
    """Empty once the thread has ended."""
    try:
        lines = _LINE.findall(Path(f"/proc/{thread}/maps").read_bytes())
    except OSError:
        return []
    found = []
    for index, line in enumerate(lines):
        # The kernel only emulates the calls to [vsyscall].
        if line[2] == b"x" and line[5] != b"[vsyscall]":
            code = _parse(line)
            around = map(_parse, lines[max(index - 1, 0) : index + 2])
            files = [other for other in around if other.inode not in (0, code.inode)]
            touching = (m for m in files if m.end == code.start or m.start == code.end)
            found.append(code._replace(neighbours=tuple(touching)))
    return found


def _parse(line: tuple[bytes, ...]) -> Mapping:
    start, end, _, offset, inode, path = line
    return Mapping(int(start, 16), int(end, 16), int(offset, 16), int(inode), os.fsdecode(path))


def find_file(thread: int, mapping: Mapping) -> tuple[str, os.stat_result] | None:
    """A path that leads to the mapped file, even if that was deleted or is in a container."""
    for path in _candidate_paths(thread, mapping):
        with contextlib.suppress(OSError):
            status = os.stat(path)  # noqa: PTH116 (this runs for each library at each refresh)
            if status.st_ino == mapping.inode and stat.S_ISREG(status.st_mode):
                return path, status
    return None


def _candidate_paths(thread: int, mapping: Mapping) -> Iterator[str]:
    yield mapping.path
    yield f"/proc/{thread}/root{mapping.path}"
    yield f"/proc/{thread}/exe"
    # Only root may follow these.
    yield f"/proc/{thread}/map_files/{mapping.start:x}-{mapping.end:x}"
