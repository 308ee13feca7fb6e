"""Decides whether a change between two profiles exceeds sampling noise."""

import math
from typing import NamedTuple

# Unsampled time is shared out as the samples are. A function may really have had this much of its
# part more, or less.
_UNSAMPLED_ERROR = 0.5
_MARGIN_STEPS, _HALVINGS = 100, 32


class Delta(NamedTuple):
    """Two fractions of the whole."""

    before: float
    after: float
    significant: bool
    """Whether the difference exceeds sampling noise."""

    @property
    def change(self) -> float:
        return self.after - self.before


class Sampling(NamedTuple):
    """What the noise of one side depends on."""

    whole: int
    """What its fractions are of. In an absolute comparison, the first side's total."""
    total: int
    """Its own weight."""
    sample_weight: float
    """The typical weight of a sample: the sum of the squares over the sum."""
    unsampled: float
    """The share of `total` that was counted and not sampled."""

    def doubt(self, weight: float) -> float:
        """How much of the whole the unsampled time may have added to this weight, or taken."""
        return _UNSAMPLED_ERROR * self.unsampled * min(weight, self.total - weight) / self.whole


class SignificanceTest(NamedTuple):
    before: Sampling
    after: Sampling
    threshold: float
    """How many standard deviations a significant change exceeds."""

    def delta(self, weight_before: float, weight_after: float) -> Delta:
        old, new = self.before, self.after
        before, after = weight_before / old.whole, weight_after / new.whole
        sample_shares = old.sample_weight / old.whole, new.sample_weight / new.whole
        # Sample counts are Poisson, so a share's variance is that share times one sample's.
        # Either side's share may be the true one, so the larger of the two estimates is taken.
        variance = max(before * a + after * b for a, b in (sample_shares, sample_shares[::-1]))
        doubts = old.doubt(weight_before), new.doubt(weight_after)
        # A margin of one sample keeps a handful of samples from passing for a change.
        noise = math.hypot(self.threshold * math.sqrt(variance), *doubts) + max(sample_shares)
        return Delta(before, after, abs(after - before) > noise)

    def margins(self, growing: bool) -> list[float]:
        """The largest change that is noise, for a viewer that has only the weights.

        Entry n is for a lesser fraction of (n / last) squared, since noise goes with the root.
        """
        return [self._margin((n / _MARGIN_STEPS) ** 2, growing) for n in range(_MARGIN_STEPS + 1)]

    def _margin(self, lesser: float, growing: bool) -> float:
        old, new = self.before, self.after
        low, high = 0.0, 1 + new.total / new.whole
        for _ in range(_HALVINGS):
            change = (low + high) / 2
            before, after = (lesser, lesser + change) if growing else (lesser + change, lesser)
            significant = self.delta(before * old.whole, after * new.whole).significant
            low, high = (low, change) if significant else (change, high)
        return low
