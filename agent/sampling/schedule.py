# cython: language_level=3, cdivision=True
"""Decides when to tick.

Deadlines are absolute, so lateness does not add up, and randomly spaced, so that they cannot fall
in step with a periodic guest. The clock stops while the guest is paused. Otherwise a burst of work
would get less CPU time between two samples than before its first, and its start would be
under-counted. The gaps shrink by the mean pause, which keeps the rate that was asked for.

The sampler can time only its calls, and the guest runs during part of them. Stopping the clock for
that part too would favour a burst's start, so the schedule learns how long it is.
"""

import cython

# The mean pause follows about this many ticks: many bursts, yet well under a second at 999 Hz.
_MEMORY = cython.declare(cython.longlong, 256)
_MULTIPLIER = cython.declare(cython.ulonglong, 6364136223846793005)
_INCREMENT = cython.declare(cython.ulonglong, 1442695040888963407)


class Schedule:
    """Times are in nanoseconds."""

    def __init__(self, period: int, first_deadline: int, seed: int) -> None:
        self.period = period
        self.deadline = first_deadline
        self._random = seed % 2**64
        self._mean_pause = self._ticks = self._shortfall = self._missed = 0
        self._last_pause = self._overlap = self._losses = 0

    def set_period(self, period: int) -> None:
        if period != self.period:
            self.period, self._shortfall = period, 0

    def arrive(self, now: cython.longlong) -> cython.uint:
        """A tick begins. Returns how many were skipped since the last one."""
        overslept: cython.longlong = max(now - self.deadline, 0) // self.period
        self.deadline += overslept * self.period
        missed: cython.uint = self._missed + overslept
        self._missed = 0
        return missed

    def note_loss(self, lost: cython.longlong) -> None:
        """The thread that the last tick paused is running, and has lost this much time since."""
        # If it has lost much more, it has also slept or waited.
        if 0 < lost < 2 * self._last_pause:
            self._losses = min(self._losses + 1, _MEMORY)
            self._overlap += (self._last_pause - lost - self._overlap) // self._losses

    def advance(self, now: cython.longlong, pause: cython.longlong) -> None:
        """A tick has ended, with a pause of this length. Sets a deadline that is to come."""
        self._last_pause = min(pause, self.period)
        pause = max(pause - self._overlap, 0) if pause else 0
        self._ticks = min(self._ticks + 1, _MEMORY)
        # One stall must not slow the ticks after it. It is counted as missed ticks below.
        usual: cython.longlong = min(pause, max(self.period, 2 * self._mean_pause))
        self._mean_pause += (usual - self._mean_pause) // self._ticks
        # The mean lags behind the pauses, so the gaps also make up for how far that has put us off.
        wanted: cython.longlong = self.period - self._mean_pause - self._shortfall // _MEMORY
        # The guest is paused for at most half of the time, whatever the rate.
        gap: cython.longlong = max(wanted, self._mean_pause)
        self._shortfall += usual + gap - self.period
        if gap > wanted and self._shortfall > 0:
            self._missed += self._shortfall // self.period
            self._shortfall %= self.period
        self.deadline += usual + self._step(gap)
        if self.deadline <= now:
            skipped: cython.longlong = (now - self.deadline) // self.period + 1
            self._missed += skipped
            self.deadline += skipped * self.period

    def _step(self, gap: cython.longlong) -> cython.longlong:
        """Uniform from a half to one and a half gaps, by Knuth's 64-bit linear generator."""
        self._random = self._random * _MULTIPLIER + _INCREMENT
        fraction: cython.longlong = self._random >> 48
        return gap // 2 + ((gap * fraction) >> 16)
