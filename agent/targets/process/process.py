"""A handle on a process, which its id's reuse cannot turn towards another."""

import ctypes
import mmap
import os
import resource
import select
import signal
import struct
from collections.abc import Collection
from pathlib import Path

from agent.targets.process.permission import obstacle

EXITED = "exited"

_PR_SET_TIMERSLACK = 29
_SYS_SCHED_SETATTR = 314
_SHORTEST_SLICE = 100_000


class Process:
    """`begin_sampling` and `end_sampling` run in the sampler's process."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.name = thread_name(pid) or str(pid)
        self._handle = os.pidfd_open(pid)
        self._watch = select.poll()
        self._watch.register(self._handle, select.POLLIN)
        self.threads_folder = os.open(f"/proc/{pid}/task", os.O_RDONLY | os.O_DIRECTORY)
        self._sampler_at_work = mmap.mmap(-1, 1)
        # We keep two files open for each thread, and one for each library.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def descriptors(self) -> Collection[int]:
        return [self._handle, self.threads_folder]

    def has_ended(self) -> bool:
        return bool(self._watch.poll(0))

    def refuse(self) -> str:
        """The ending, if the process has come to forbid tracing. Else empty."""
        reason = obstacle(self.pid)
        return f"become impossible to trace: {reason}" if reason else ""

    def begin_sampling(self) -> None:
        self._sampler_at_work[0] = True
        # If it were ignored, the kernel would not tell us of stops.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _wake_promptly()

    def end_sampling(self) -> None:
        self._sampler_at_work[0] = False

    def sampler_was_lost(self) -> bool:
        return bool(self._sampler_at_work[0])

    def close(self) -> None:
        os.close(self._handle)
        os.close(self.threads_folder)


def thread_name(thread: int) -> str | None:
    try:
        name = Path(f"/proc/{thread}/comm").read_bytes()
    except OSError:
        return None
    return name.removesuffix(b"\n").decode(errors="backslashreplace")


def _wake_promptly() -> None:
    """Without real-time priority, a short slice lets us preempt a busy thread (Linux 6.12)."""
    if os.sched_getscheduler(0) == os.SCHED_OTHER:
        library = ctypes.CDLL(None)
        library.prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(1))
        # struct sched_attr: size, policy, flags, nice, priority, runtime, deadline, period.
        wish = struct.pack("<IIQiIQQQ", 48, os.SCHED_OTHER, 0, os.nice(0), 0, _SHORTEST_SLICE, 0, 0)
        library.syscall(_SYS_SCHED_SETATTR, 0, wish, 0)
