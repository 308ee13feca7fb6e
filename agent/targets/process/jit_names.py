"""Names the code that a process generates, from the perf map or the jitdump that it writes.

A runtime may write its names long after the code first ran, and may reuse an address for other
code. So names are given twice: as they appear, for live views, and at the end of the run for
each address that was sampled, with the time from which each name holds.
"""

import contextlib
import os
import re
import stat
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

from agent.recording.modules import MAX_TEXT
from agent.targets.process.status import read_status
from agent.targets.process.updates import ResolvedMapping
from symbolize.errors import ImageError
from symbolize.files import read_at
from symbolize.lookup import Names
from symbolize.names import GeneratedCode
from symbolize.names.jitdump import JitCode, JitDump
from symbolize.names.symbol_file import parse_perf_map

MAX_ADDRESSES = 200_000

_JITDUMP = re.compile(r"/jit-\d+\.dump$")
_MAX_READ = 64 << 20
# Both a file's time and a process's are coarse.
_CLOCK_SLACK_SECONDS = 2

# address, since, name, start, size, file, line
Row = tuple[int, int, str, int, int, str, int]


class JitNames:
    def __init__(self, pid: int) -> None:
        self.names = Names(None)
        self.notes: list[str] = []
        self._pid = pid
        self._perf_map = _PerfMap(pid)
        self._dumps: dict[str, JitDump | None] = {}
        # The address in the recording, by the address in the process.
        self._sampled: dict[int, int] = {}
        self._history: list[tuple[int, GeneratedCode]] = []

    def add_region(self, mapping: ResolvedMapping) -> None:
        """Executable memory that holds no image."""
        # A runtime maps its jitdump as executable for the very purpose of being found.
        if _JITDUMP.search(mapping.path) and mapping.path not in self._dumps:
            self._dumps[mapping.path] = open_jitdump(mapping.path, f"/proc/{self._pid}/root")

    def refresh(self, written_after: int) -> None:
        """Takes in what is new. A perf map has no times, so its lines get `written_after`."""
        dumps = {path: dump for path, dump in self._dumps.items() if dump}
        mapped = self._perf_map.read()
        new_code = [] if dumps else [(written_after, code) for code in mapped]
        for path, dump in dumps.items():
            try:
                new_code += [(code.time, _describe(code)) for code in dump.refresh()]
            except OSError:
                continue
            except ImageError as error:
                self.notes.append(f"Some generated code has no names: {error}.")
                self._dumps[path] = None
        self.names.add_generated(code for _, code in new_code)
        self._history += new_code

    def note_sampled(self, addresses: Iterable[int], bias: int) -> None:
        if len(self._sampled) < MAX_ADDRESSES:
            self._sampled.update((address - bias, address) for address in addresses)

    def advice(self) -> list[str]:
        if not self._sampled or self._history:
            return []
        return [
            "Code that is in no file has no names. If a loader such as solo5-spt put an image "
            "there, give it with --elf. Otherwise have the runtime write a perf map or a jitdump, "
            "as node does with --perf-basic-prof."
        ]

    def rows(self, origin: int) -> Iterator[Row]:
        """The first code at an address names it from the start, whenever it was announced."""
        addresses = sorted(self._sampled)
        named: set[int] = set()
        for since_boot, code in self._history:
            first, last = (bisect_left(addresses, a) for a in (code.start, code.start + code.size))
            for address in addresses[first:last]:
                since = max(since_boot - origin, 0) if address in named else 0
                named.add(address)
                file, line = code.position(address) or ("", 0)
                name = code.name[:MAX_TEXT]
                yield (
                    self._sampled[address],
                    since,
                    name,
                    code.start,
                    code.size,
                    file[:MAX_TEXT],
                    line,
                )


class _PerfMap:
    """/tmp/perf-PID.map, which anyone could have put there, so its owner is checked."""

    def __init__(self, pid: int) -> None:
        status = read_status(pid)
        own_pid = status.get("NSpid", str(pid)).split()[-1]
        self._paths = (f"/proc/{pid}/root/tmp/perf-{own_pid}.map", f"/tmp/perf-{pid}.map")
        self._pid = pid
        self._owners = {0, os.geteuid(), *map(int, status.get("Uid", "").split())}
        # An older perf map is another process's. One that has ended was young.
        self._oldest = time.time() - _CLOCK_SLACK_SECONDS
        with contextlib.suppress(psutil.Error):
            self._oldest = psutil.Process(pid).create_time() - _CLOCK_SLACK_SECONDS
        self._descriptor: int | None = None
        self._offset = 0

    def __del__(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def read(self) -> list[GeneratedCode]:
        """The whole lines that are new."""
        if self._descriptor is None:
            self._descriptor = self._open()
        if self._descriptor is None:
            return []
        size = os.fstat(self._descriptor).st_size
        if size < self._offset:
            self._offset = 0
        content = read_at(self._descriptor, self._offset, min(size - self._offset, _MAX_READ))
        whole = content[: content.rfind(b"\n") + 1]
        self._offset += len(whole)
        return parse_perf_map(whole.decode(errors="backslashreplace"))

    def _open(self) -> int | None:
        self._owners.update(map(int, read_status(self._pid).get("Uid", "").split()))
        for path in self._paths:
            with contextlib.suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                status = os.fstat(descriptor)
                is_current = status.st_uid in self._owners and status.st_mtime >= self._oldest
                if stat.S_ISREG(status.st_mode) and is_current:
                    return descriptor
                os.close(descriptor)
        return None


def open_jitdump(path: str, root: str) -> JitDump | None:
    """The file that a process with this root calls `path`.

    Our own path to it is better, since that outlasts the process, but beside a container it may
    lead to another run's file.
    """
    ours, theirs = Path(path), Path(f"{root}{path}")
    # Unlike Path.is_file, this does not raise for a folder that we may not enter.
    found = [candidate for candidate in (ours, theirs) if os.path.isfile(candidate)]  # noqa: PTH113
    with contextlib.suppress(OSError):
        if len(found) == 2 and not ours.samefile(theirs):
            return JitDump(theirs)
    return JitDump(found[0]) if found else None


def _describe(code: JitCode) -> GeneratedCode:
    lines = tuple((code.address + line.offset, line.file, line.line) for line in code.lines)
    return GeneratedCode(code.name, code.address, len(code.code), lines)
