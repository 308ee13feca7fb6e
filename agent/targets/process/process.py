"""A handle on a process, which stays with that process even if its id is used again."""

import ctypes
import mmap
import os
import resource
import select
import struct
from collections.abc import Collection

from agent.base import syscalls
from agent.targets.process.permission import why_forbidden
from agent.targets.process.status import thread_name

EXITED = "exited"

_PR_SET_TIMERSLACK = 29
_SYS_SCHED_SETATTR = 314
_MIN_SLICE = 100_000


class Process:
    """`begin_sampling` and `end_sampling` run in the sampler's process."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.name = thread_name(pid) or str(pid)
        self._pidfd = syscalls.pidfd_open(pid)
        self._exit_poll = select.poll()
        self._exit_poll.register(self._pidfd, select.POLLIN)
        self._sampler_running = mmap.mmap(-1, 1)
        # We keep files open for each thread, and one for each library.
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))

    def descriptors(self) -> Collection[int]:
        return [self._pidfd]

    def has_ended(self) -> bool:
        return bool(self._exit_poll.poll(0))

    def untraceable_ending(self) -> str:
        """Why sampling must end, if the process has come to forbid tracing. Otherwise empty."""
        reason = why_forbidden(self.pid)
        return f"become impossible to trace: {reason}" if reason else ""

    def begin_sampling(self) -> None:
        self._sampler_running[0] = True
        wake_promptly()

    def end_sampling(self) -> None:
        self._sampler_running[0] = False

    def sampler_died(self) -> bool:
        return bool(self._sampler_running[0])

    def close(self) -> None:
        os.close(self._pidfd)


def wake_promptly() -> None:
    """Without real-time priority, a short slice lets us preempt a busy thread (Linux 6.12)."""
    if os.sched_getscheduler(0) == os.SCHED_OTHER:
        libc = ctypes.CDLL(None)
        libc.prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(1))
        # struct sched_attr: size, policy, flags, nice, priority, runtime, deadline, period.
        request = struct.pack("<IIQiIQQQ", 48, os.SCHED_OTHER, 0, os.nice(0), 0, _MIN_SLICE, 0, 0)
        libc.syscall(_SYS_SCHED_SETATTR, 0, request, 0)
