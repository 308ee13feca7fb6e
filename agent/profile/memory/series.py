"""The readings of one life of a guest or a process, across its recordings."""

from bisect import bisect_left
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from agent.base.units import SECOND
from agent.profile.model import Profile, Run
from agent.recording.facts import Header
from agent.recording.memory import ROW, MemoryReading, of_stored
from symbolize.words import WORD

# More than any report shows, and enough to find the low points between collections.
_MAX_READINGS = 10_000


class Rates(NamedTuple):
    """For each second. The first two are in bytes."""

    allocated: float | None
    promoted: float | None
    minor_collections: float | None
    major_collections: float | None


class Series(NamedTuple):
    header: Header
    times: list[int]
    """Unix time in nanoseconds, rising. Never empty."""
    readings: list[MemoryReading]

    @property
    def span(self) -> int:
        return self.times[-1] - self.times[0]

    def cuts(self, parts: int) -> list[int]:
        """The indexes of readings at even steps of time, from the first to the last."""
        times = (self.times[0] + self.span * part // parts for part in range(parts))
        return sorted({*(bisect_left(self.times, time) for time in times), len(self.times) - 1})

    def floors(self, figure: str, parts: int) -> list[tuple[int, int]]:
        """The time and the value of a figure's low point in each part, which garbage is not in."""
        known = [
            (getattr(each, figure), time)
            for each, time in zip(self.readings, self.times, strict=True)
        ]
        if any(value is None for value, _ in known):
            return []
        lows = (min(known[first : last + 1]) for first, last in pairwise(self.cuts(parts)))
        return [(time, value) for value, time in lows]

    def rates(self, first: int = 0, last: int = -1) -> Rates:
        """Between two readings."""
        before, after = self.readings[first], self.readings[last]
        seconds = (self.times[last] - self.times[first]) / SECOND

        def rate(figure: str, unit: int = 1) -> float | None:
            old, new = getattr(before, figure), getattr(after, figure)
            return None if None in (old, new) or not seconds else max(new - old, 0) * unit / seconds

        minor, major, promoted = (
            rate(f"{kind}_words", WORD) for kind in ("minor", "major", "promoted")
        )
        allocated = None if minor is None else minor + max((major or 0) - (promoted or 0), 0)
        return Rates(allocated, promoted, rate("minor_collections"), rate("major_collections"))


def all_series(profile: Profile) -> list[Series]:
    """In the order in which they end. A guest that reboots gets a new id, and starts afresh."""
    lives = defaultdict(list)
    for run in profile.runs:
        if run.memory and run.intervals:
            header = run.header
            lives[header.host, header.name, header.id, header.uuid].append(run)
    return sorted(filter(None, map(_series, lives.values())), key=lambda series: series.times[-1])


def _series(runs: list[Run]) -> Series | None:
    step = sum(len(run.memory) for run in runs) // (ROW * _MAX_READINGS) + 1
    rows = {}
    for run in runs:
        # A filter of time shortens a run's intervals.
        times = run.memory[::ROW]
        first, end = (
            bisect_left(times, t + 1) for t in (run.intervals[0].start, run.intervals[-1].end)
        )
        for index in (*range(first, end, step), end - 1) if first < end else ():
            rows[times[index]] = of_stored(run.memory[index * ROW + 1 : (index + 1) * ROW])
    order = sorted(rows)
    return Series(runs[0].header, order, [rows[time] for time in order]) if rows else None
