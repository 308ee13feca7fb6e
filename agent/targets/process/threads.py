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

# The CPU time of threads that came and went unseen is kept for a young thread to be credited with,
# up to this many ticks' worth.
_UNSEEN_TICKS = 12
_YOUNG_TICKS = cython.declare(cython.int, 4)
_SCHEDULER_CLOCK = 2
_DORMANT_AFTER = cython.declare(cython.longlong, 2 * SECOND)
# Dormant threads take turns, so that thousands of them do not use up the time between ticks.
_DORMANT_POLLS = cython.declare(cython.int, 32)
# From taking a thread's CPU to reading the clock.
_WAKE_LATENCY = cython.declare(cython.longlong, 3_000)
_MAX_TICKS_PER_STACK = 500


class Thread:
    """`ran` says that it has had a CPU since the flag was last cleared. Times are nanoseconds."""

    def __cinit__(self) -> None:
        self._counters_file = self._syscall_file = -1

    def __init__(self, folder: int, number: int) -> None:
        self.id = number
        self._counters_file = os.open(f"{number}/schedstat", os.O_RDONLY, dir_fd=folder)
        self._syscall_file = os.open(f"{number}/syscall", os.O_RDONLY, dir_fd=folder)
        self.runs = self.status_index = -1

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
        """False if the thread is gone. One that has not run costs a single read."""
        cpu_time: cython.longlong = self.cpu_time
        runs: cython.longlong = self.runs
        if not self.read_counters():
            return False
        if self.cpu_time != cpu_time or self.runs != runs:
            self.ran = self.runs > 0
            self.last_ran_at = now
            size: cython.ssize_t = pread(self._syscall_file, self._syscall, 255, 0)
            self._syscall[max(size, 0)] = 0
            self.asleep = size > 0 and self._syscall[0] != ord("r")  # "running"
        return True

    def is_dormant(self, now: cython.longlong) -> cython.bint:
        return self.asleep and now - self.last_ran_at > _DORMANT_AFTER

    def report_cpu_time(self) -> cython.longlong:
        """Brings the time that the sampler is told up to date, and returns it."""
        self.reported_cpu_time = self.cpu_time + self.credited_time
        return self.reported_cpu_time

    def note_interrupt(self, status_index: cython.int, now: cython.longlong) -> cython.void:
        """It is about to be interrupted, to get the stack for the status at this index."""
        self.status_index = status_index
        self.interrupted_at = now
        self.cpu_time_at_interrupt = self.cpu_time
        self.queued_time_at_interrupt = self.queued_time
        self.ticks_awaited = 0

    def was_queued(self, now: cython.longlong) -> cython.bint:
        """Whether it was waiting for a CPU even before the tick, and so not because we took it.

        Such a thread stands where it last woke or was preempted, not where it spends its time.
        """
        return (
            self.queued_time - self.queued_time_at_interrupt
            > now - self.interrupted_at + _WAKE_LATENCY
        )

    def ticks_on_cpu(self, now: int) -> int:
        """A stack cannot change during a system call, so it stands for each tick in that call."""
        waited = max(now - self.interrupted_at, 1)
        busy_share = min((self.cpu_time - self.cpu_time_at_interrupt) / waited, 1)
        return min(1 + round(self.ticks_awaited * busy_share), _MAX_TICKS_PER_STACK)

    def syscall(self) -> bytes:
        """Where a sleeping thread stands, as /proc/PID/syscall gives it."""
        return cython.cast(bytes, cython.cast(cython.p_char, self._syscall))


class ThreadList:
    """The threads of a process, whose /proc/PID/task is open as `folder`.

    Those that live for less than a tick are mostly never seen, so the few that are seen are
    credited with the CPU time of the others. What is left over adds up in `unattributed_time`.
    """

    def __init__(self, pid: int, folder: int, now: int) -> None:
        self._pid = pid
        self._now = now
        self._folder = folder
        self.threads = {}  # type: dict[int, Thread]
        self._add_new_threads()
        for thread in self.threads.values():
            cython.cast(Thread, thread).listed = True
        self._exited_time = self._unaccounted()

    def poll(self, now: cython.longlong) -> cython.void:
        thread: Thread
        self._interval = now - self._now
        self._now = now
        self.all_asleep = True
        dormant: cython.int = 0
        gone = []
        for thread in self.threads.values():
            if thread.is_dormant(now):
                dormant += 1
                if not self._dormant_cursor < dormant <= self._dormant_cursor + _DORMANT_POLLS:
                    continue
            if not thread.poll(now):
                gone.append(thread)
            self.all_asleep &= thread.asleep
        self._dormant_cursor = (
            self._dormant_cursor + _DORMANT_POLLS
            if self._dormant_cursor + _DORMANT_POLLS < dormant
            else 0
        )
        for thread in gone:
            self._exited_time += thread.cpu_time + thread.credited_time
            del self.threads[thread.id]
        # The folder has a link for each thread, and two of its own.
        status = cython.declare(struct_stat)
        fstat(self._folder, cython.address(status))
        if gone or status.st_nlink != cython.cast(cython.size_t, 2 + len(self.threads)):
            self._add_new_threads()
            self._count_unseen()

    def _add_new_threads(self) -> None:
        thread: Thread
        with contextlib.suppress(FileNotFoundError):
            present = {int(entry.name) for entry in os.scandir(self._folder)}
            for number in present - self.threads.keys():
                with contextlib.suppress(OSError):
                    thread = Thread(self._folder, number)
                    if thread.poll(self._now):
                        self.threads[number] = thread
                        self.all_asleep &= thread.asleep

    def credit_unseen_time(self, thread: Thread) -> cython.void:
        """A thread was sampled. If it is young, it may also stand for some that were not."""
        thread.sampled_time += self._interval
        if thread.cpu_time < _YOUNG_TICKS * self._interval:
            shortfall: cython.longlong = (
                thread.sampled_time - thread.cpu_time - thread.credited_time
            )
            credit: cython.longlong = max(min(shortfall, self._unseen_time), 0)
            thread.credited_time += credit
            self._unseen_time -= credit

    def _count_unseen(self) -> None:
        unseen = max(self._unaccounted(), 0)
        self._unseen_time = min(unseen, _UNSEEN_TICKS * self._interval)
        self.unattributed_time += unseen - self._unseen_time
        self._exited_time += unseen - self._unseen_time

    def _unaccounted(self) -> int:
        """The process's CPU time that no poll has shown."""
        thread: Thread
        try:
            total = time.clock_gettime_ns(~self._pid << 3 | _SCHEDULER_CLOCK)
        except OSError:
            return 0
        for thread in self.threads.values():
            total -= thread.cpu_time + thread.credited_time
        return total - self._exited_time
