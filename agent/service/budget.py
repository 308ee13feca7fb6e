"""Keeps the share of time for which a guest is paused within a limit, by changing its rate."""

from agent.recording.facts import Tally
from agent.units import SECOND

# Long enough that one slow pause does not decide.
_LOWER_AFTER = 2 * SECOND
_RAISE_AFTER = 30 * SECOND
# A new rate aims this far into the budget, and a small gain is not worth a change.
_AIM = 0.8
_WORTHWHILE_GAIN = 1.25


class Budget:
    """`rate` is at most `wanted`. A `limit` of None turns the budget off."""

    def __init__(self, wanted: int, limit: float | None) -> None:
        self.wanted = self.rate = wanted
        self.limit = limit
        self._recent = _Stretch()
        self._calm = _Stretch()

    def review(self, tally: Tally) -> float | None:
        """Take in a batch's tally. If that changes `rate`, returns the share that decided it."""
        if self.limit is None:
            return None
        self._recent.add(tally)
        self._calm.add(tally)
        if self._recent.duration < _LOWER_AFTER:
            return None
        recent, self._recent = self._recent, _Stretch()
        if recent.share > self.limit:
            self._calm = _Stretch()
            # Ticks that were missed cost nothing, so it is the achieved rate that must fall.
            return self._change(self._fitting(min(recent.rate, self.rate), recent), recent)
        if self._calm.duration < _RAISE_AFTER:
            return None
        calm, self._calm = self._calm, _Stretch()
        rate = self._fitting(self.rate, max(calm, recent, key=lambda stretch: stretch.share))
        worthwhile = rate == self.wanted or rate >= self.rate * _WORTHWHILE_GAIN
        return self._change(rate, calm) if worthwhile else None

    def _fitting(self, rate: float, seen: "_Stretch") -> int:
        assert self.limit
        fitting = rate * self.limit * _AIM / seen.share if seen.share else self.wanted
        return max(min(int(fitting), self.wanted), 1)

    def _change(self, rate: int, seen: "_Stretch") -> float | None:
        changed, self.rate = rate != self.rate, rate
        return seen.share if changed else None


class _Stretch:
    """The little of a tally that matters here. Adding whole tallies would cost far more."""

    def __init__(self) -> None:
        self.duration = self._paused = self._ticks = 0

    def add(self, tally: Tally) -> None:
        self.duration += tally.duration
        self._paused += tally.paused_time
        self._ticks += tally.ticks

    @property
    def share(self) -> float:
        return self._paused / self.duration

    @property
    def rate(self) -> float:
        return self._ticks * SECOND / self.duration
