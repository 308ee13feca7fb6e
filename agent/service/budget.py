"""Keeps the share of time for which a guest is paused within a limit, by changing its rate."""

from agent.base.units import SECOND
from agent.recording.facts import Tally

_LOWER_AFTER = 2 * SECOND
_RAISE_AFTER = 30 * SECOND
# A sampler goes on at its old rate for up to this long.
_SETTLING = SECOND
# A new rate aims this far into the budget, and a small gain is not worth a change.
_AIM = 0.8
_WORTHWHILE_GAIN = 1.25


class Budget:
    """`rate` is at most `wanted`. A `limit` of None turns the budget off."""

    def __init__(self, wanted: int, limit: float | None) -> None:
        self.wanted = self.rate = wanted
        self.limit = limit
        self._recent = _Period()
        self._calm = _Period()
        self._unsettled = 0

    def review(self, tally: Tally) -> float | None:
        """Take in a batch's tally. If that changes `rate`, returns the share that decided it."""
        if self.limit is None:
            return None
        if self._unsettled > 0:
            self._unsettled -= tally.duration
            return None
        self._recent.add(tally)
        self._calm.add(tally)
        if self._recent.duration < _LOWER_AFTER:
            return None
        recent, self._recent = self._recent, _Period()
        if recent.share > self.limit:
            self._calm = _Period()
            # Ticks that were missed cost nothing, so it is the achieved rate that must fall. One
            # stall of the whole host says little about how far.
            fitting = self._fitting(min(recent.rate, self.rate), recent.usual_share)
            return self._change(min(fitting, max(int(self.rate * _AIM), 1)), recent)
        if self._calm.duration < _RAISE_AFTER:
            return None
        calm, self._calm = self._calm, _Period()
        rate = self._fitting(self.rate, max(calm.share, recent.share))
        worthwhile = rate == self.wanted or rate >= self.rate * _WORTHWHILE_GAIN
        return self._change(rate, calm) if worthwhile else None

    def _fitting(self, rate: float, share: float) -> int:
        """The rate to aim for, if `rate` costs `share`."""
        assert self.limit
        fitting = rate * self.limit * _AIM / share if share else self.wanted
        return max(min(int(fitting), self.wanted), 1)

    def _change(self, rate: int, seen: "_Period") -> float | None:
        if rate == self.rate:
            return None
        self.rate, self._unsettled = rate, _SETTLING
        return seen.share


class _Period:
    """The little of a tally that matters here. Adding whole tallies would cost far more."""

    def __init__(self) -> None:
        self.duration = self._paused = self._longest = self._ticks = 0

    def add(self, tally: Tally) -> None:
        self.duration += tally.duration
        self._paused += tally.paused_time
        self._longest = max([self._longest, *tally.pauses])
        self._ticks += tally.ticks

    @property
    def share(self) -> float:
        return self._paused / self.duration

    @property
    def usual_share(self) -> float:
        """Without the longest pause."""
        return max(self._paused - self._longest, 0) / self.duration

    @property
    def rate(self) -> float:
        return self._ticks * SECOND / self.duration
