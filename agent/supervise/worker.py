"""Work that changes a target or a host, and must be undone if its process dies."""

import mmap
from collections.abc import Collection

from agent.base.clock import Clock
from agent.base.units import MILLISECOND

SLICE = 100 * MILLISECOND

_FOREVER = 2**63 - 1


def shared_integer() -> "memoryview[int]":
    """One 64-bit number, at index 0, that processes forked later see too."""
    return memoryview(mmap.mmap(-1, 8)).cast("q")


class Worker:
    """A runner calls `begin`, then drives the work in one of two ways, and then calls `end`.

    A worker with a process to itself is told to `work`. Workers that share one are told to `step`
    at their `deadline`, and now and then to `collect`. Only `rescue` runs in the guardian.
    """

    def __init__(self, clock: Clock, duration: int | None = None) -> None:
        self.clock = clock
        self.ending: str | None = None
        """Set when there is no more to do: why, or empty if the work just ran its time."""
        self._duration = duration
        # Shared, so that a child which replaces a dead one stops at the same time.
        self._stop_at = shared_integer()

    @property
    def stop_at(self) -> int:
        return self._stop_at[0]

    def count_duration_from(self, start: int) -> None:
        """For `begin` to call. Only the first call counts."""
        if not self._stop_at[0]:
            self._stop_at[0] = start + self._duration if self._duration else _FOREVER

    def descriptors(self) -> Collection[int]:
        """The open files that a child needs, besides devices. It closes all others."""
        return ()

    def begin(self, frequency: int) -> None:
        """Start, possibly in the place of a child that died."""

    def work(self, frequency: int) -> bytes:
        """Take the steps of about one `SLICE`, and return their results."""
        raise NotImplementedError

    @property
    def deadline(self) -> int:
        """When the next step is due."""
        raise NotImplementedError

    def step(self) -> None:
        raise NotImplementedError

    def collect(self, frequency: int) -> bytes:
        """The results of the steps since the call before."""
        raise NotImplementedError

    def suspend(self) -> None:
        """The guardian has gone quiet, so no `work` will come for a while."""

    def end(self) -> bytes:
        """Undo `begin`, and return the last results. Runs too when the guardian has died."""
        return b""

    def rescue(self) -> None:
        """Undo whatever a child, now reaped, may have left. Runs after every child."""
