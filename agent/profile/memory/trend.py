"""Tells a steady leak from warming up, from a burst and from the collector's saw-tooth."""

from itertools import combinations, pairwise
from statistics import median
from typing import NamedTuple

from agent.base.units import SECOND
from agent.profile.memory.series import Series

_PARTS = 16
_MIN_PARTS = 8
_MIN_GROWTH, _MIN_GROWTH_SHARE = 256 << 10, 0.02
# By how much the pairs of low points that rise must outnumber those that fall: Kendall's tau.
_MIN_AGREEMENT = 0.6
# Growth that has slowed to less than this share of its average is coming to an end.
_MIN_RECENT_SHARE = 0.25


class Trend(NamedTuple):
    leaks: dict[str, float]
    """The figures that grow steadily, each with its bytes a second."""
    full_in: int | None
    """Nanoseconds from the last reading until a guest's memory would be full, at the latest."""


def trend_of(series: Series) -> Trend | None:
    """None if the series is too short to tell."""
    if len(series.cuts(_PARTS)) <= _MIN_PARTS:
        return None
    is_guest, last = series.header.kind == "domain", series.readings[-1]
    figures = ["ocaml_heap", "c_heap", "c_heap_extent" if is_guest else "size"]
    leaks = {name: rate for name in figures if (rate := _steady_rate(series.floors(name, _PARTS)))}
    limit = last.c_heap_limit or last.size if is_guest else None
    # Solo5's C heap holds OCaml's, and so has less room left than that has.
    bounded = [name for name in leaks if name != "ocaml_heap" or not last.c_heap_limit]
    times = [max(limit - getattr(last, name), 0) / leaks[name] for name in bounded] if limit else []
    leaks.pop("c_heap_extent", None)
    return Trend(leaks, round(min(times) * SECOND) if times and leaks else None)


def _steady_rate(floors: list[tuple[int, int]]) -> float | None:
    """The median of the slopes between all pairs, as Theil and Sen take it, if they rise."""
    pairs = combinations(floors, 2)
    slopes = [
        (new - old) * SECOND / (end - start) for (start, old), (end, new) in pairs if end > start
    ]
    if len(floors) < _MIN_PARTS or not slopes:
        return None
    values = [value for _, value in floors]
    quarters = [median(values[len(values) * n // 4 : len(values) * (n + 1) // 4]) for n in range(4)]
    steps, growth = [new - old for old, new in pairwise(quarters)], quarters[-1] - quarters[0]
    agreement = sum((slope > 0) - (slope < 0) for slope in slopes) / len(slopes)
    is_steady = (
        growth >= max(_MIN_GROWTH, _MIN_GROWTH_SHARE * quarters[0])
        and min(steps) > 0
        and steps[-1] >= _MIN_RECENT_SHARE * growth / len(steps)
        and agreement >= _MIN_AGREEMENT
    )
    return median(slopes) if is_steady else None
