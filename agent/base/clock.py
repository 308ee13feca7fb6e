# cython: language_level=3, cdivision=True
"""Tells the time and waits for it."""

from time import time_ns

import cython
from cython.cimports.posix.time import (
    CLOCK_MONOTONIC,
    TIMER_ABSTIME,
    clock_gettime,
    clock_nanosleep,
    timespec,
)

_SECOND = cython.declare(cython.longlong, 1_000_000_000)


class Clock:
    """The machine's monotonic clock. A simulated host overrides it with virtual time."""

    def now(self) -> cython.longlong:
        """The time in nanoseconds."""
        time = cython.declare(timespec)
        clock_gettime(CLOCK_MONOTONIC, cython.address(time))
        return time.tv_sec * _SECOND + time.tv_nsec

    def unix_time(self, moment: int) -> int:
        """A moment of this clock as a date, which follows the system's when that is set."""
        return moment + time_ns() - self.now()

    def sleep_until(self, deadline: cython.longlong) -> None:
        """Wait until `now` reaches the deadline. A signal may end the wait early."""
        time = cython.declare(timespec)
        time.tv_sec = deadline // _SECOND
        time.tv_nsec = deadline % _SECOND
        with cython.nogil:
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, cython.address(time), cython.NULL)
