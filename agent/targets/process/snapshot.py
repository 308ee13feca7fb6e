"""Snapshots of a process."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import psutil

from agent.base.errors import AgentError
from agent.recording.facts import Header
from agent.recording.modules import Module
from agent.supervise.runner import ForkingRunner
from agent.targets.live_copy import Piece, take_live
from agent.targets.process.memory import copy_into, read_memory
from agent.targets.process.process import Process
from agent.targets.process.status import read_status
from agent.targets.process.stop import Stop, stop_threads
from agent.targets.snapshot import Snapshot, walk
from symbolize.address_space import AddressSpace, LoadedModule
from symbolize.copied_memory import CopiedMemory
from symbolize.snapshot import IsReady, Range, Thread
from symbolize.unwind.memory import Memory
from symbolize.unwind.walker import Walker
from symbolize.words import PAGE_SIZE

# Well short of the silence after which the guardian takes the worker for stalled.
_STOP_SECONDS = 0.4
_PIECE = 4 << 20
_SPARE_CAPACITY = 256 << 20
_PRIVATE_WRITABLE = re.compile(rb"^(\w+)-(\w+) rw.p \w+ \S+ (\d+)", re.M)
# The last byte of a page's entry in /proc/PID/pagemap says whether it is present or swapped out.
# Copying a small gap costs less than starting anew behind it.
_TOUCHED = re.compile(rb"[\x40-\xff]++(?:[\0-\x3f]{1,8}[\x40-\xff]++)*+")
_PAGEMAP_SPAN = 1 << 30


class ProcessSource:
    def __init__(
        self, process: Process, header: Header, modules: list[Module], loaded: list[LoadedModule]
    ) -> None:
        walker = AddressSpace(Memory(), loaded, generated_code=True).walker
        self._target = _LiveProcess(process, walker)
        memory = CopiedMemory(self._target.read, self._target.capacity())
        self._glance = Snapshot(header, modules, walker, [], memory, resident_size(process.pid))

    def glance(self) -> Snapshot:
        return self._glance

    def take(self, is_ready: IsReady) -> Snapshot:
        anonymous = [(start, end) for start, end, file in self._target.mappings() if not file]

        def untouched(address: int, size: int) -> bytes | None:
            return bytes(size) if any(start <= address < end for start, end in anonymous) else None

        return take_live(ForkingRunner(), self._target, self._glance, is_ready, untouched)

    def close(self) -> None:
        self._glance.memory.check()


def resident_size(pid: int) -> int:
    """In bytes, or 0 if the process is gone."""
    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:
        return 0


class _LiveProcess:
    """A `live_copy.LiveTarget`."""

    def __init__(self, process: Process, walker: Walker) -> None:
        self._process = process
        self._pid = process.pid
        self._walker = walker
        self._stop: Stop | None = None
        self._release = ExitStack()
        self._woken: set[int] = set()

    def mappings(self) -> list[tuple[int, int, bool]]:
        """The private, writable ones, and whether each is of a file."""
        try:
            listing = Path(f"/proc/{self._pid}/maps").read_bytes()
        except OSError as error:
            raise self._ended() from error
        found = _PRIVATE_WRITABLE.findall(listing)
        return [(int(start, 16), int(end, 16), inode != b"0") for start, end, inode in found]

    def capacity(self) -> int:
        writable = sum(end - start for start, end, _ in self.mappings())
        return min(2 * writable + _SPARE_CAPACITY, psutil.virtual_memory().total)

    def descriptors(self) -> Collection[int]:
        return self._process.descriptors()

    def begin(self) -> None:
        self._process.begin_sampling()

    def read(self, address: int, size: int) -> bytes | None:
        return read_memory(self._pid, address, size)

    def in_use(self, threads: list[Thread]) -> Iterator[Range]:
        """OCaml 5 maps much that it never touches."""
        mappings = self.mappings()
        yield from ((start, end) for start, end, file in mappings if file)
        with Path(f"/proc/{self._pid}/pagemap").open("rb", buffering=0) as pagemap:
            for start, end, file in mappings:
                for first in () if file else range(start, end, _PAGEMAP_SPAN):
                    pages = min(end - first, _PAGEMAP_SPAN) // PAGE_SIZE
                    entries = os.pread(pagemap.fileno(), 8 * pages, 8 * (first // PAGE_SIZE))
                    for run in _TOUCHED.finditer(entries[7::8]):
                        yield first + run.start() * PAGE_SIZE, first + run.end() * PAGE_SIZE

    def pieces(self, ranges: list[Range]) -> Iterator[Piece | None]:
        for start, end in ranges:
            for first in range(start, end, _PIECE):
                yield Piece(first, min(first + _PIECE, end), partial(copy_into, self._pid, first))

    def is_stopped(self) -> bool:
        return read_status(self._pid).get("State", "").startswith("T")

    def pause(self) -> list[Thread] | None:
        self._stop = None
        with suppress(TimeoutError):
            stopping = stop_threads(self._pid, self._woken, seconds=_STOP_SECONDS)
            self._stop = self._release.enter_context(stopping)
        if self._process.has_ended():
            raise self._ended()
        if not (stop := self._stop):
            return None
        return [
            walk(self._walker, self.read, thread, registers, thread in stop.asleep)
            for thread, registers in sorted(stop.registers.items())
        ]

    def resume(self) -> bool:
        with self._release:
            woken = self._stop.woken() if self._stop else set()
        self._woken |= woken
        return not woken and not self._process.has_ended()

    def end(self) -> None:
        self._release.close()
        self._process.end_sampling()

    def rescue(self) -> None:
        """The kernel has let every thread go."""

    def _ended(self) -> AgentError:
        return AgentError(f"'{self._process.name}' exited before it was copied")
