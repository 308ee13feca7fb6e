"""What a run hands to a recording: its header, its samples and its bookkeeping."""

from collections import Counter
from dataclasses import dataclass, field, fields
from typing import NamedTuple

CPU_TIME = "cpu-time"
BYTES = "bytes"
TASKS, WAIT_TIME = TASK_EVENTS = "tasks", "wait-time"
SNAPSHOT_EVENTS = (BYTES, *TASK_EVENTS)
"""These are counted in full in each snapshot, so they have no duration, rate or sampling noise."""
LONG_STALL = 100_000_000
"""Summaries mention the stalls that last longer than this, and the daemon counts them."""

# Pause lengths keep this many leading bits, so a percentile is at most 3% too high.
_PAUSE_PRECISION = 6


@dataclass(frozen=True)
class Header:
    """What was profiled, where and how."""

    name: str
    """The domain's name, or the process's."""
    kind: str
    """`domain` or `process`."""
    id: int
    started: int
    """Unix time in nanoseconds. Sample times count from here."""
    frequency: int
    uuid: str = ""
    vcpus: int = 1
    host: str = ""
    host_release: str = ""
    host_cpus: int = 0
    xen_version: str = ""
    agent_version: str = ""
    command_line: tuple[str, ...] = ()
    events: tuple[str, ...] = (CPU_TIME,)
    simulated: bool = False
    notes: tuple[str, ...] = ()
    """Caveats that every report repeats, such as an image that did not match."""
    started_monotonic: int = 0
    """The target's CLOCK_MONOTONIC at `started`, or 0 if that is not known."""


class Waiters(NamedTuple):
    """Who waits for the Lwt callback that a sample is in."""

    wakers: int
    """How many of the stack's outermost frames only woke the callback."""
    end: int
    functions: bytes
    """Like a stack: the function that Lwt called or else 0, and then those that wait for it."""


class Sample(NamedTuple):
    """One look at one vCPU or thread."""

    time: int
    """Nanoseconds since the run started."""
    thread: int
    weight: int
    """What the sample stands for: nanoseconds, or a count of its event."""
    event: int
    """An index into `Header.events`."""
    idle: bool
    end: int
    """A `symbolize.unwind.end.End`."""
    stack: bytes
    """Little-endian u64 lookup addresses, leaf first. Empty for a blocked vCPU."""
    waiters: Waiters | None = None
    stall: int = 0
    """If Lwt's event loop is known to be stalled, for how many nanoseconds it has been."""


class StateTally(NamedTuple):
    """One vCPU's time over a stretch of a run, in nanoseconds."""

    elapsed: int
    running: int
    """As Xen counts it. Each of the others is the time after ticks that found the vCPU so."""
    waiting: int
    blocked: int
    paused: int


@dataclass
class Tally:
    """The bookkeeping of a stretch of a run. Tallies add up; times are in nanoseconds."""

    duration: int = 0
    ticks: int = 0
    missed_ticks: int = 0
    cpu_time: int = 0
    """As Xen or Linux counts it."""
    unsampled_time: int = 0
    """The part of `cpu_time` that no sample stands for."""
    paused_time: int = 0
    pauses: Counter[int] = field(default_factory=Counter)
    """How many pauses had each length, rounded up."""
    states: Counter[int] = field(default_factory=Counter, compare=False)
    """The figures of each vCPU's `StateTally`, numbered one after the other."""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def add_pause(self, length: int) -> None:
        self.paused_time += length
        dropped_bits = max(length.bit_length() - _PAUSE_PRECISION, 0)
        self.pauses[length | ((1 << dropped_bits) - 1)] += 1

    @property
    def paused_share(self) -> float:
        return self.paused_time / self.duration if self.duration else 0.0

    @property
    def rate(self) -> float:
        """Ticks taken per second."""
        return self.ticks * 1e9 / self.duration if self.duration else 0.0

    def pause_percentile(self, percent: float) -> int:
        """The length that this many percent of the pauses did not exceed; 100 is the longest."""
        remaining = self.pauses.total() * percent / 100
        for length in sorted(self.pauses):
            remaining -= self.pauses[length]
            if remaining <= 0:
                return length
        return 0


class Batch(NamedTuple):
    """What a source of samples yields, a few times a second."""

    samples: list[Sample]
    tally: Tally
