"""Gives a `MemoryWatch` the memory of a process, and starts afresh when that runs a new program."""

import os
from contextlib import suppress
from functools import partial

from agent.recording.memory import EXEC, MEMORY
from agent.recording.modules import Module
from agent.recording.sink import Sink
from agent.targets.memory_watch import MemoryWatch
from agent.targets.process.maps import code_mappings
from agent.targets.process.memory import read_memory
from agent.targets.process.module_catalog import ModuleCatalog
from agent.targets.process.process import Process
from agent.targets.process.snapshot import resident_size


class ProcessMemoryWatch:
    """It tells programs apart by an open /proc/PID/mem, which does not follow an exec."""

    def __init__(self, process: Process, catalog: ModuleCatalog) -> None:
        self._process = process
        self._catalog = catalog
        self._watch = MemoryWatch(self._modules)
        self._descriptor: int | None = None
        self._has_delivered = False

    def deliver(self, sink: Sink) -> None:
        """Call it before each batch."""
        if not self._has_program():
            self._follow_exec(sink)
        if self._descriptor is None:
            return
        # A batch may not yet show the last of the CPU time, and a reading costs little.
        if self._watch.is_due(has_run=True):
            pid = self._process.pid
            self._watch.update(partial(read_memory, pid), resident_size(pid))
        # A program that went halfway through the reading left zeros in it.
        if self._watch.last and self._has_program():
            sink.add_facts(MEMORY, self._watch.last)
            self._has_delivered = True

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _follow_exec(self, sink: Sink) -> None:
        self.close()
        with suppress(OSError):
            self._descriptor = os.open(f"/proc/{self._process.pid}/mem", os.O_RDONLY)
        if self._process.has_ended() or not self._has_program():
            self.close()
            return
        self._watch = MemoryWatch(self._modules)
        if self._has_delivered:
            sink.add_facts(EXEC, None)
            self._has_delivered = False

    def _has_program(self) -> bool:
        """Reading an unmapped address is an error while it lasts, and an end of file after that."""
        try:
            return self._descriptor is not None and os.pread(self._descriptor, 1, 0) != b""
        except OSError:
            return True

    def _modules(self) -> list[Module]:
        return self._catalog.loaded_at(code_mappings(self._process.pid))
