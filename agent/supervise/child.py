"""The child's side of the guardian: the process in which a worker runs.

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
from enum import IntEnum
from pathlib import Path
from typing import NoReturn

from agent.base.units import MILLISECOND, SECOND
from agent.supervise.worker import Worker

PROCESS_NAME = "unikprof-sample"

# The frequency for one slice.
LEASE = struct.Struct("<I")
# A `Message`, and the size of what follows.
MESSAGE_HEADER = struct.Struct("<BI")

_SUSPENDS_AFTER = 0.5
_CONTINUES_AFTER = 400 * MILLISECOND
_MCL_CURRENT_ON_FAULT = 1 | 4


class Message(IntEnum):
    SLICE = 0
    ENDED = 1
    """The work is over. The text says why, and is empty if it just ran its time."""
    FAILED = 2


def serve(worker: Worker, channel: socket.socket, frequency: int) -> NoReturn:
    """The whole life of a freshly forked child, in which all signals are blocked."""
    try:
        _isolate({channel.fileno(), *worker.descriptors()})
        channel.settimeout(_SUSPENDS_AFTER)
        try:
            worker.begin(frequency)
            # A worker that collects garbage then need not visit, and so copy, the parent's.
            gc.freeze()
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
    timer = _ContinueTimer()
    _send(worker, channel, Message.SLICE, b"")
    while worker.ending is None:
        try:
            lease = channel.recv(LEASE.size)
        except TimeoutError:
            worker.suspend()
            continue
        if not lease:
            return
        timer.postpone()
        _send(worker, channel, Message.SLICE, worker.work(*LEASE.unpack(lease)))


def _send(worker: Worker, channel: socket.socket, kind: Message, content: bytes) -> None:
    unsent = memoryview(MESSAGE_HEADER.pack(kind, len(content)) + content)
    while unsent:
        try:
            unsent = unsent[channel.send(unsent) :]
        except TimeoutError:
            worker.suspend()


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


class _ContinueTimer:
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
        self._delay = struct.pack("<4q", 0, 0, *divmod(_CONTINUES_AFTER, SECOND))

    def postpone(self) -> None:
        self._library.timer_settime(self._timer, 0, self._delay, None)
