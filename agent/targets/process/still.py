# cython: language_level=3
# mypy: disable-error-code="attr-defined, has-type"
"""Holds every thread of a process still, and copies its memory. If we die, they all run on."""

import ctypes
import os
import signal
import time

import cython
from cython.cimports.agent.targets.process.memory import copy_from
from cython.cimports.agent.targets.process.tracer import Tracer

from agent.targets.process.status import read_status

_PATIENCE_SECONDS = 0.25
_POLL_SECONDS = 0.001
# EINTR, and the kernel's four ways to say that a call is to be restarted.
_INTERRUPTED = {2**64 - code for code in (4, 512, 513, 514, 516)}


@cython.cclass
class StillProcess:
    """SIGCHLD must be blocked. `threads_folder` is the open /proc/PID/task."""

    _tracer: Tracer
    _threads_folder: cython.int

    def __init__(self, threads_folder: int) -> None:
        self._tracer = Tracer()
        self._threads_folder = threads_folder

    def stop(self) -> dict[int, tuple[list[int], bool]] | None:
        """Each thread's registers, and whether it slept. None if one of them would not stop.

        `release` must follow in either case.
        """
        found: dict[int, tuple[list[int], bool]] = {}
        asked: set[int] = set()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        # A thread that still runs may start another.
        while new := set(map(int, os.listdir(self._threads_folder))) - asked:  # noqa: PTH208
            asked |= new
            for thread in new:
                attached = self._tracer.is_awaited(thread) or self._tracer.interrupt(thread)
                if not attached and read_status(thread).get("State", "X")[0] not in "ZX":
                    return None
            while not self._collect_stops(found):
                if time.monotonic() > deadline:
                    return None
                signal.sigtimedwait([signal.SIGCHLD], _POLL_SECONDS)
        return found

    def release(self) -> None:
        """A thread that has not stopped yet stays attached, until the next call or our exit."""
        registers = cython.declare(cython.ulonglong[17])
        for thread in list(self._tracer.awaited):
            if self._tracer.is_stopped(thread):
                # This also has a call restarted that the stop would make fail.
                self._tracer.read_registers(thread, registers)
                self._tracer.detach(thread)

    def _collect_stops(self, found: dict[int, tuple[list[int], bool]]) -> bool:
        """Returns whether all have stopped."""
        registers = cython.declare(cython.ulonglong[17])
        for thread in self._tracer.awaited - found.keys():
            if self._tracer.is_stopped(thread) and self._tracer.read_registers(thread, registers):
                values = list(registers)
                found[thread] = values, self._tracer.in_call and values[0] in _INTERRUPTED
        return not self._tracer.awaited - found.keys()


def copy_into(thread: int, address: int, room: memoryview) -> int:
    """How many bytes came before the first page that cannot be read."""
    into: cython.size_t = ctypes.addressof(ctypes.c_char.from_buffer(room))
    return max(copy_from(thread, address, cython.cast(cython.p_void, into), len(room)), 0)
