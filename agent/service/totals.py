"""Running totals for /metrics. The main loop writes them, and any thread may read them."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from agent.base.units import SECOND
from agent.recording.facts import LONG_STALL, Batch
from agent.recording.memory import MemoryReading

# Long enough for a last scrape, and for totals to carry on across a reboot.
_KEEP_AFTER_EXIT = 600 * SECOND


@dataclass
class GuestTotals:
    """Totals over all the domains that have had one name. Times are in nanoseconds."""

    last_seen: int = 0
    profiled: bool = False
    rate: int = 0
    samples: int = 0
    idle_samples: int = 0
    ticks: int = 0
    missed_ticks: int = 0
    paused_time: int = 0
    cpu_time: int = 0
    unsampled_time: int = 0
    gap_time: int = 0
    rate_cuts: int = 0
    restarts: int = 0
    failures: int = 0
    windows: int = 0
    write_errors: int = 0
    dropped_samples: int = 0
    stalls: int = 0
    stall_time: int = 0
    """Those longer than `LONG_STALL`. One that is under way counts as far as it has gone."""
    _stalled: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each vCPU, the start of the last of them and the time that was counted of it."""
    ends: Counter[int] = field(default_factory=Counter)
    """Busy samples, by how their walks ended."""
    counters: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """By name, unit and method (measured or sampled). Empty without `events`."""
    memory: MemoryReading | None = None
    """The latest, while an OCaml guest is being profiled."""

    def add(self, batch: Batch) -> None:
        ends = [sample.end for sample in batch.samples if not sample.idle]
        self.ends.update(ends)
        self.samples += len(ends)
        self.idle_samples += len(batch.samples) - len(ends)
        for sample in (sample for sample in batch.samples if sample.stall > LONG_STALL):
            start = sample.time - sample.stall
            known, counted = self._stalled.get(sample.thread, (None, 0))
            self.stalls += start != known
            self.stall_time += sample.stall - (counted if start == known else 0)
            self._stalled[sample.thread] = start, sample.stall
        tally = batch.tally
        self.ticks += tally.ticks
        self.missed_ticks += tally.missed_ticks
        self.paused_time += tally.paused_time
        self.cpu_time += tally.cpu_time
        self.unsampled_time += tally.unsampled_time


@dataclass
class Totals:
    guests: dict[str, GuestTotals] = field(default_factory=dict)
    pushes: Counter[str] = field(default_factory=Counter)
    reloads: Counter[str] = field(default_factory=Counter)
    event_restarts: int = 0

    def of(self, name: str) -> GuestTotals:
        return self.guests.setdefault(name, GuestTotals())

    def update(self, present: Collection[str], profiled: Collection[str], now: int) -> None:
        """Forgets guests that are long gone, since a host may see endlessly many names."""
        for name in present:
            self.of(name).last_seen = now
        for name, totals in list(self.guests.items()):
            totals.profiled = name in profiled
            if not totals.profiled:
                totals.rate = 0
            if now - totals.last_seen > _KEEP_AFTER_EXIT:
                del self.guests[name]
