"""Solves for each vCPU's own event rates, from readings of a CPU that several vCPUs shared.

The ledger shares out what was counted between two readings by running time, as if all vCPUs had
one rate. But the mix of vCPUs differs from one interval to the next, so least squares can find the
rate of each, and from those how far the ledger's shares are off.

The model: in an interval where vCPU v ran for x[v], it caused rate[v] * x[v] events, plus noise
whose variance grows with x[v]. Before any reading, each rate is taken to be near the CPU's mean.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import sqrt
from operator import mul
from typing import NamedTuple

from agent.base.units import SECOND

# Rates are solved anew for each block of time, since a guest's work changes.
_BLOCK = 2 * SECOND
# The standard deviation of a rate that the readings say nothing about, in mean rates.
_PRIOR_SPREAD = 5.0
# Solving takes the cube of this. The vCPUs that ran least count as one.
_MAX_UNKNOWNS = 24
_NEXT_TO_NOTHING = 1e-9

_Matrix = list[list[float]]


class Interval(NamedTuple):
    """What a CPU did between two readings."""

    runs: Mapping[int, int]
    """The weight of each vCPU that ran, by `vcpu_key`, in proportion to its running time."""
    counts: Sequence[int]


class Correction(NamedTuple):
    """What to add to a vCPU's share of an event, and how uncertain the sum is."""

    amount: float = 0.0
    variance: float = 0.0
    """From noise, which averages out over blocks."""
    bias: float = 0.0
    """The standard deviation from rates that cannot be told apart, which does not."""

    @property
    def margin(self) -> float:
        """The true count is this close in about 19 cases of 20."""
        return 2 * sqrt(self.variance + self.bias**2)

    def plus(self, other: "Correction") -> "Correction":
        return Correction._make(map(sum, zip(self, other, strict=True)))


Corrections = dict[tuple[int, int], Correction]
"""By `vcpu_key` and the event's index."""


@dataclass
class _Block:
    duration: int
    intervals: dict[int, list[Interval]]
    """By CPU."""

    def joined(self, later: "_Block") -> "_Block":
        cpus = self.intervals.keys() | later.intervals.keys()
        both = {cpu: self.intervals.get(cpu, []) + later.intervals.get(cpu, []) for cpu in cpus}
        return _Block(self.duration + later.duration, both)


@dataclass
class Mixture:
    """The readings of a stretch of time. Older ones are solved and let go, which bounds memory."""

    _wanted: set[int] = field(default_factory=set)
    _blocks: list[_Block] = field(default_factory=list)
    _solved: Corrections = field(default_factory=dict)

    def add(
        self, duration: int, intervals: dict[int, list[Interval]], wanted: Collection[int]
    ) -> None:
        """Each CPU's intervals in the next `duration`, and the vCPUs that need corrections."""
        self._wanted.update(wanted)
        block = _Block(duration, intervals)
        if self._blocks and self._blocks[-1].duration < _BLOCK:
            block = self._blocks.pop().joined(block)
        self._blocks.append(block)
        # One full block waits, so that the last is never too short to solve.
        if len(self._blocks) > 2:
            self._solve(self._blocks.pop(0), self._solved)

    def extend(self, later: "Mixture") -> None:
        for block in later._blocks:
            self.add(block.duration, block.intervals, later._wanted)
        for key, correction in later._solved.items():
            self._solved[key] = correction.plus(self._solved.get(key, Correction()))

    def corrections(self) -> Corrections:
        corrections, rest = dict(self._solved), _Block(0, {})
        for block in self._blocks:
            rest = rest.joined(block)
        self._solve(rest, corrections)
        return corrections

    def _solve(self, block: _Block, sums: Corrections) -> None:
        for intervals in block.intervals.values():
            for key, correction in _correct(intervals, self._wanted):
                sums[key] = correction.plus(sums.get(key, Correction()))


def _correct(
    intervals: Sequence[Interval], wanted: set[int]
) -> Iterator[tuple[tuple[int, int], Correction]]:
    totals: Counter[int] = Counter()
    for interval in intervals:
        totals.update(interval.runs)
    if not (present := wanted & totals.keys()):
        return
    keys = [key for key, _ in totals.most_common(_MAX_UNKNOWNS)]
    columns = {key: column for column, key in enumerate(keys)}
    rows = [[0.0] * min(len(totals), _MAX_UNKNOWNS + 1) for _ in intervals]
    for row, interval in zip(rows, intervals, strict=True):
        for key, run in interval.runs.items():
            row[columns.get(key, -1)] += run
    design = _Design(rows)
    for event, counts in enumerate(zip(*(each.counts for each in intervals), strict=True)):
        if mean_rate := sum(counts) / totals.total():
            fit = _Fit(design, [count / mean_rate for count in counts])
            for key in present:
                unsolved = Correction(bias=_PRIOR_SPREAD * totals[key])
                amount, variance, bias = (
                    fit.correction(columns[key]) if key in columns else unsolved
                )
                scaled = amount * mean_rate, variance * mean_rate**2, bias * mean_rate
                yield (key, event), Correction(*scaled)


class _Design:
    """Who ran for how long: a row for each interval and a column for each vCPU."""

    def __init__(self, rows: _Matrix) -> None:
        self.rows = rows
        self.lengths = [sum(row) for row in rows]
        self.columns = [list(column) for column in zip(*rows, strict=True)]
        self.shares = [
            [run / length for run, length in zip(column, self.lengths, strict=True)]
            for column in self.columns
        ]
        self.normal = [_times(self.columns, shares) for shares in self.shares]
        self.plain_inverse = _inverse(self.normal, _NEXT_TO_NOTHING * sum(self.lengths))


class _Fit:
    """One event's counts, scaled so that the CPU's mean rate is 1."""

    def __init__(self, design: _Design, counts: list[float]) -> None:
        self._design = design
        excess = [count - length for count, length in zip(counts, design.lengths, strict=True)]
        moments = _times(design.shares, excess)
        fitted = _times(design.rows, _times(design.plain_inverse, moments))
        self._misfits = [
            (seen - expected) ** 2 / length
            for seen, expected, length in zip(excess, fitted, design.lengths, strict=True)
        ]
        # One imagined interval that is wholly noise keeps a few readings from looking exact.
        freedom = max(len(counts) - len(design.columns), 0) + 1
        self._noise = (sum(self._misfits) + sum(design.lengths) / len(counts)) / freedom
        self._ridge = self._noise / _PRIOR_SPREAD**2
        self._inverse = _inverse(design.normal, self._ridge)
        self._rates = _times(self._inverse, moments)
        """Less the mean rate."""

    def correction(self, column: int) -> Correction:
        design = self._design
        # How much its count changes with each rate. That is nothing if it always ran alone.
        slopes = [-value for value in design.normal[column]]
        slopes[column] += sum(design.columns[column])
        gains = _times(self._inverse, slopes)
        spread = max(slopes[column] + _dot(gains, _times(design.normal, gains)), 0)
        bias = self._ridge * _PRIOR_SPREAD * sqrt(_dot(gains, gains))
        return Correction(_dot(slopes, self._rates), self._noise_around(column) * spread, bias)

    def _noise_around(self, column: int) -> float:
        """One vCPU may be noisier than the rest, so look also at the intervals that it shared."""
        runs, shares = self._design.columns[column], self._design.shares[column]
        weights = [run * (1 - share) for run, share in zip(runs, shares, strict=True)]
        return max(self._noise, _dot(weights, self._misfits) / (sum(weights) or 1))


def _dot(left: Sequence[float], right: Sequence[float]) -> float:
    return float(sum(map(mul, left, right)))


def _times(matrix: _Matrix, vector: Sequence[float]) -> list[float]:
    return [_dot(row, vector) for row in matrix]


def _inverse(matrix: _Matrix, ridge: float) -> _Matrix:
    """Of the matrix with `ridge` added to its diagonal. That is positive definite: no pivoting."""
    size = len(matrix)
    rows = [row + [float(i == j) for j in range(size)] for i, row in enumerate(matrix)]
    for i in range(size):
        rows[i][i] += ridge
    for i in range(size):
        pivot = [value / rows[i][i] for value in rows[i]]
        rows = [[a - row[i] * b for a, b in zip(row, pivot, strict=True)] for row in rows]
        rows[i] = pivot
    return [row[size:] for row in rows]
