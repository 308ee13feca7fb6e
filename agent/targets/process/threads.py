# cython: language_level=3
# mypy: disable-error-code="attr-defined, has-type"
"""Learns from /proc which threads there are and which are running, without disturbing any."""

import contextlib
import os
import time

import cython
from cython.cimports.libc.stdlib import strtoll
from cython.cimports.posix.stat import fstat, struct_stat
from cython.cimports.posix.unistd import close, pread

from agent.base.units import SECOND

# Time of threads that came and went unseen waits for a young one, up to this many ticks' worth.
_UNSEEN_TICKS = 12
_YOUNG_TICKS = cython.declare(cython.int, 4)
_SCHEDULER_CLOCK = 2
_DORMANT_AFTER = cython.declare(cython.longlong, 2 * SECOND)
# Dormant threads take turns, so that thousands of them do not use up the time between ticks.
_DORMANT_POLLS = cython.declare(cython.int, 32)


class Thread:
    """`ran` says that it has had a CPU since the flag was last cleared."""

    def __cinit__(self) -> None:
        self._counters_file = self._syscall_file = -1

    def __init__(self, folder: int, number: int) -> None:
        self.id = number
        self._counters_file = os.open(f"{number}/schedstat", os.O_RDONLY, dir_fd=folder)
        self._syscall_file = os.open(f"{number}/syscall", os.O_RDONLY, dir_fd=folder)
        self.runs = self.look = -1

    def __dealloc__(self) -> None:
        close(self._counters_file)
        close(self._syscall_file)

    def read_counters(self) -> cython.bint:
        """False if the thread is gone. The file holds CPU time, waiting time and runs."""
        text = cython.declare(cython.char[80])
        size: cython.ssize_t = pread(self._counters_file, text, 79, 0)
        if size <= 0:
            return False
        text[size] = 0
        rest: cython.p_char = text
        self.cpu_time = strtoll(rest, cython.address(rest), 10)
        self.queued_time = strtoll(rest, cython.address(rest), 10)
        self.runs = strtoll(rest, cython.NULL, 10)
        return True

    def poll(self, now: cython.longlong) -> cython.bint:
        """False if the thread is gone. One that has not moved costs a single read."""
        cpu_time: cython.longlong = self.cpu_time
        runs: cython.longlong = self.runs
        if not self.read_counters():
            return False
        if self.cpu_time != cpu_time or self.runs != runs:
            self.ran = self.runs > 0
            self.moved_at = now
            size: cython.ssize_t = pread(self._syscall_file, self._syscall, 255, 0)
            self._syscall[max(size, 0)] = 0
            self.asleep = size > 0 and self._syscall[0] != ord("r")  # "running"
        return True

    def is_dormant(self, now: cython.longlong) -> cython.bint:
        return self.asleep and now - self.moved_at > _DORMANT_AFTER

    def syscall(self) -> bytes:
        """Where a sleeping thread stands, as /proc/PID/syscall gives it."""
        return cython.cast(bytes, cython.cast(cython.p_char, self._syscall))


class Roster:
    """The threads of a process, whose /proc/PID/task is open as `folder`.

    Those that live for less than a tick are mostly never seen, so the few that are seen inherit
    the CPU time of the others. What none inherits adds up in `written_off`.
    """

    def __init__(self, pid: int, folder: int, now: int) -> None:
        self._pid = pid
        self._now = now
        self._folder = folder
        self.threads = {}  # type: dict[int, Thread]
        self._admit()
        for thread in self.threads.values():
            cython.cast(Thread, thread).listed = True
        self._of_departed = self._unaccounted()

    def poll(self, now: cython.longlong) -> cython.void:
        thread: Thread
        self._gap = now - self._now
        self._now = now
        self.all_asleep = True
        dormant: cython.int = 0
        gone = []
        for thread in self.threads.values():
            if thread.is_dormant(now):
                dormant += 1
                if not self._turn < dormant <= self._turn + _DORMANT_POLLS:
                    continue
            if not thread.poll(now):
                gone.append(thread)
            self.all_asleep &= thread.asleep
        self._turn = self._turn + _DORMANT_POLLS if self._turn + _DORMANT_POLLS < dormant else 0
        for thread in gone:
            self._of_departed += thread.cpu_time + thread.inherited
            del self.threads[thread.id]
        # The folder has a link for each thread, and two of its own.
        status = cython.declare(struct_stat)
        fstat(self._folder, cython.address(status))
        if gone or status.st_nlink != cython.cast(cython.size_t, 2 + len(self.threads)):
            self._admit()
            self._count_unseen()

    def _admit(self) -> None:
        thread: Thread
        with contextlib.suppress(FileNotFoundError):
            present = {int(entry.name) for entry in os.scandir(self._folder)}
            for number in present - self.threads.keys():
                with contextlib.suppress(OSError):
                    thread = Thread(self._folder, number)
                    if thread.poll(self._now):
                        self.threads[number] = thread
                        self.all_asleep &= thread.asleep

    def bequeath(self, thread: Thread) -> cython.void:
        """A thread was sampled. If it is young, it may also stand for some that were not."""
        thread.sampled_time += self._gap
        if thread.cpu_time < _YOUNG_TICKS * self._gap:
            lacking: cython.longlong = thread.sampled_time - thread.cpu_time - thread.inherited
            gift: cython.longlong = max(min(lacking, self._unseen), 0)
            thread.inherited += gift
            self._unseen -= gift

    def _count_unseen(self) -> None:
        unseen = max(self._unaccounted(), 0)
        self._unseen = min(unseen, _UNSEEN_TICKS * self._gap)
        self.written_off += unseen - self._unseen
        self._of_departed += unseen - self._unseen

    def _unaccounted(self) -> int:
        """The process's CPU time that no look has shown."""
        thread: Thread
        try:
            total = time.clock_gettime_ns(~self._pid << 3 | _SCHEDULER_CLOCK)
        except OSError:
            return 0
        for thread in self.threads.values():
            total -= thread.cpu_time + thread.inherited
        return total - self._of_departed
