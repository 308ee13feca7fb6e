"""Keeps the sampler on the CPU of a thread that makes many system calls.

From another CPU, our interruption takes microseconds to arrive, but the end of a system call sees
it at once. Each call would so be charged with the work that follows it. On the thread's own CPU
our timer stops it wherever it is. That costs it a move to another CPU after most samples, so it
is done only where it matters.
"""

import contextlib
import os

from agent.base.units import MILLISECOND, SECOND

# Two stops at system calls within this many samples make the error worth a point or two.
_FREQUENT_WITHIN = 100
_FOLLOW_TIME = 3 * SECOND
_MAX_SLEEP = 50 * MILLISECOND
_PROCESSOR_FIELD = 36  # in /proc/PID/stat, after the name


class CpuFollower:
    """`thread` is the one that is being followed, or 0."""

    def __init__(self) -> None:
        self.thread = 0
        self._allowed = os.sched_getaffinity(0)
        self._cpu = self._stat_file = -1
        self._last_call = -_FREQUENT_WITHIN
        self._until = self._last_seen = 0

    def note_system_call(self, thread: int, sample: int, now: int) -> None:
        """The thread stood at the end of a system call, in the sample with this number."""
        frequent = sample - self._last_call < _FREQUENT_WITHIN
        self._last_call = sample
        if not frequent or len(self._allowed) == 1:
            return
        if not self.thread:
            with contextlib.suppress(OSError):
                self._stat_file = os.open(f"/proc/{thread}/stat", os.O_RDONLY)
                self.thread, self._last_seen = thread, now
        if thread == self.thread:
            self._until = now + _FOLLOW_TIME

    def follow(self, now: int, was_running: bool) -> None:
        """Moves to the thread's CPU, so that the timer for the next tick is set there."""
        if was_running:
            self._last_seen = now
        if now > min(self._until, self._last_seen + _MAX_SLEEP):
            self._stop_following()
        elif was_running:
            try:
                fields = os.pread(self._stat_file, 1024, 0).rpartition(b")")[2].split()
                self._move(int(fields[_PROCESSOR_FIELD]))
            except OSError:
                self._stop_following()

    def _move(self, cpu: int) -> None:
        if cpu != self._cpu and cpu in self._allowed:
            os.sched_setaffinity(0, (cpu,))
            self._cpu = cpu

    def _stop_following(self) -> None:
        os.close(self._stat_file)
        self.thread, self._cpu = 0, -1
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, self._allowed)
