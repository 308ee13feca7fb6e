"""The child's side of the guardian: work that must be undone if its process dies.

The guardian sends leases, and the child answers each with one slice of work. With no lease in hand
it does nothing, so it never holds a guest while the guardian is dead, stopped or far behind.
"""

import contextlib
import ctypes
import gc
import os
import signal
import socket
import stat
import struct
import time
from collections.abc import Collection
from enum import IntEnum
from pathlib import Path
from typing import NoReturn

from agent.base.units import MILLISECOND, SECOND

SLICE = 100 * MILLISECOND
PROCESS_NAME = "unikprof-sample"

# The order that each slice gets, such as a frequency.
LEASE = struct.Struct("<I")
# A `Message`, and the size of what follows.
ENVELOPE = struct.Struct("<BI")

_RESTS_AFTER = 0.5
_WAKES_ITSELF_AFTER = 400 * MILLISECOND
_MCL_CURRENT_ON_FAULT = 1 | 4


class Message(IntEnum):
    SLICE = 0
    ENDED = 1
    """The work is over. The text says why, and is empty if it just ran its time."""
    FAILED = 2


class Worker:
    """`rescue` runs in the guardian's process, and everything else in the child."""

    ending: str | None = None
    """Set when there is no more to do: why, or empty if the work just ran its time."""

    def descriptors(self) -> Collection[int]:
        """The open files that the child needs, besides devices. It closes all others."""
        return ()

    def begin(self, order: int) -> None:
        """Start, possibly in the place of a child that died."""

    def work(self, order: int) -> bytes:
        """Work for about one `SLICE`, and return the results."""
        raise NotImplementedError

    def rest(self) -> None:
        """The guardian has gone quiet, so no `work` will come for a while."""

    def end(self) -> bytes:
        """Undo `begin`, and return the last results. Runs too when the guardian has died."""
        return b""

    def rescue(self) -> None:
        """Undo whatever a child, now reaped, may have left. Runs after every child."""


def serve(worker: Worker, channel: socket.socket, order: int) -> NoReturn:
    """The whole life of a freshly forked child, in which all signals are blocked."""
    try:
        _isolate({channel.fileno(), *worker.descriptors()})
        channel.settimeout(_RESTS_AFTER)
        try:
            worker.begin(order)
            _work_on_leases(worker, channel)
        finally:
            last = worker.end()
        _send(worker, channel, Message.SLICE, last)
        _send(worker, channel, Message.ENDED, (worker.ending or "").encode())
    except Exception as error:
        _send(worker, channel, Message.FAILED, (str(error) or repr(error)).encode())
    finally:
        # Also when sending failed, since the parent's stack must never unwind here.
        os._exit(0)


def _work_on_leases(worker: Worker, channel: socket.socket) -> None:
    alarm = _WakeUpCall()
    _send(worker, channel, Message.SLICE, b"")
    while worker.ending is None:
        try:
            lease = channel.recv(LEASE.size)
        except TimeoutError:
            worker.rest()
            continue
        if not lease:
            return
        alarm.postpone()
        _send(worker, channel, Message.SLICE, worker.work(*LEASE.unpack(lease)))


def _send(worker: Worker, channel: socket.socket, kind: Message, content: bytes) -> None:
    unsent = memoryview(ENVELOPE.pack(kind, len(content)) + content)
    while unsent:
        try:
            unsent = unsent[channel.send(unsent) :]
        except TimeoutError:
            worker.rest()


def _isolate(keep: set[int]) -> None:
    """Leave the terminal's signals, the parent's files and the usual causes of delay behind."""
    gc.disable()
    os.setpgid(0, 0)
    Path("/proc/self/comm").write_text(PROCESS_NAME)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in {int(entry.name) for entry in Path("/proc/self/fd").iterdir()} - keep:
        # The listing's own descriptor is closed by now.
        with contextlib.suppress(OSError):
            if descriptor <= 2:
                os.dup2(nowhere, descriptor)
            elif not stat.S_ISCHR(os.fstat(descriptor).st_mode):
                os.close(descriptor)
    # Both only shorten the pause, and both may be forbidden.
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    ctypes.CDLL(None).mlockall(_MCL_CURRENT_ON_FAULT)


class _WakeUpCall:
    """A timer that sends us SIGCONT unless it is postponed in time.

    The guardian kills a child that SIGSTOP caught holding a guest. This is for when both were
    stopped at once, as `pkill -STOP` does: the child goes on, uses up its leases and waits.
    """

    def __init__(self) -> None:
        self._library = ctypes.CDLL("librt.so.1", use_errno=True)
        self._timer = ctypes.c_void_p()
        # struct sigevent: no value, the signal, SIGEV_SIGNAL.
        event = struct.pack("<Qii48x", 0, signal.SIGCONT, 0)
        if self._library.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(self._timer)):
            raise OSError(ctypes.get_errno(), "cannot create a timer")
        # struct itimerspec: no interval, then the delay.
        self._delay = struct.pack("<4q", 0, 0, *divmod(_WAKES_ITSELF_AFTER, SECOND))

    def postpone(self) -> None:
        self._library.timer_settime(self._timer, 0, self._delay, None)
