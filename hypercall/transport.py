# cython: language_level=3
"""The interface between the profiler and Xen. A real and a simulated host answer the same bytes."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cython


@dataclass(frozen=True)
class SharedRegion:
    """Memory that both we and Xen can reach. Neither field may be used after `close`."""

    address: int
    view: memoryview
    close: Callable[[], None]


class Transport:
    """A Xen host, as dom0 sees it, with the host's time."""

    simulated = False

    def now(self) -> int:
        """The host's monotonic time in nanoseconds."""
        return time.monotonic_ns()

    def sleep_until(self, deadline: int) -> None:
        time.sleep(max(deadline - self.now(), 0) / 1e9)

    def hypercall(
        self, op: cython.uint, first: cython.ulonglong, second: cython.ulonglong
    ) -> cython.long:
        """Make a hypercall. A failure is a negative errno, as in a multicall's result slot."""
        raise NotImplementedError

    def allocate(self, size: int) -> SharedRegion:
        """Zeroed memory for a hypercall's arguments, which stays shared across a fork."""
        raise NotImplementedError

    def map_frames(
        self, domain_id: int, frames: Sequence[int], writable: bool = False
    ) -> SharedRegion:
        """Map a domain's frames side by side. Raises OSError unless all of them can be mapped."""
        raise NotImplementedError

    def read_store(self, path: str) -> bytes | None:
        """The value of a xenstore key, or None if there is no such key."""
        raise NotImplementedError

    def watch_store(self, path: str) -> None:
        """Watch a xenstore path. Every watch fires once straight away."""
        raise NotImplementedError

    def store_events(self) -> list[str]:
        """The watched paths that fired since the last call. Never waits."""
        raise NotImplementedError

    def domain_config(self, domain_id: int, uuid: str) -> bytes | None:
        """The JSON in which libxl keeps a domain's configuration, or None if there is none."""
        raise NotImplementedError

    def close(self) -> None:
        """Give back the devices and connections."""
