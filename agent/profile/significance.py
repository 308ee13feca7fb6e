"""Decides whether a change between two profiles exceeds sampling noise."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import NamedTuple

from agent.profile import column_ops
from agent.recording.tree import Column, Tree, zeros

# Unsampled time is shared out as the samples are. A function may really have had this much of its
# part more, or less.
_UNSAMPLED_ERROR = 0.5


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

    def doubt(self, weight: int) -> float:
        """How much of the whole the unsampled time may have added to this weight, or taken."""
        return _UNSAMPLED_ERROR * self.unsampled * min(weight, self.total - weight) / self.whole


class SignificanceTest(NamedTuple):
    before: Sampling
    after: Sampling
    threshold: float
    """How many standard deviations a significant change exceeds."""

    def delta(self, weight_before: int, weight_after: int) -> Delta:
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


def significant_weights(
    test: SignificanceTest, tree: Tree, own: list[Column]
) -> list[tuple[int, int]]:
    """The weights before and after of each box of the flame graph that changed significantly.

    That covers the inverted graph too, so a viewer needs only to look a box's weights up. `own`
    holds the weight that ends in each node of the tree, before and after.
    """
    before, after = (column_ops.accumulate(tree, column) for column in own)
    # No change is clearer than one to or from nothing, so a box below both of these has none.
    minimums = (
        _least(before[0], lambda weight: test.delta(weight, 0).significant),
        _least(after[0], lambda weight: test.delta(0, weight).significant),
    )
    pairs = {(before[n], after[n]) for n in column_ops.where_either(before, after, *minimums)}
    pairs.update(_inverted_weights(tree, own, minimums))
    return sorted(pair for pair in pairs if test.delta(*pair).significant)


def _least(limit: int, holds: Callable[[int], bool]) -> int:
    """The least number for which it holds, or `limit` if there is none below that."""
    return bisect_left(range(min(limit, 2**63 - 1)), True, key=holds)


def _inverted_weights(
    tree: Tree, own: list[Column], minimums: tuple[int, int]
) -> Iterator[tuple[int, int]]:
    """The weights of the inverted graph's boxes that reach either minimum, a row at a time.

    Each distinct stack is followed from its leaf towards the root. It is dropped once its box is
    too light, or holds no other stack and so has the same weights all the way.
    """
    frames = column_ops.node_keys(tree)
    nodes = column_ops.where_either(own[0], own[1], 1, 1)
    weights = [column_ops.take(column, nodes) for column in own]
    boxes = zeros("I", len(nodes))
    while nodes:
        row = Tree()
        boxes = column_ops.number_pairs(row, boxes, column_ops.take(frames, nodes))
        before, after, stacks = (
            column_ops.sum_by(boxes, column, row.size)
            for column in (*weights, array("Q", [1]) * len(nodes))
        )
        may_split = zeros("I", row.size)
        for box in column_ops.where_either(before, after, *minimums):
            yield before[box], after[box]
            may_split[box] = stacks[box] > 1
        nodes = column_ops.take(tree.parents, nodes)
        kept = array("I", [index for index in column_ops.where(boxes, may_split) if nodes[index]])
        nodes, boxes, *weights = (column_ops.take(c, kept) for c in (nodes, boxes, *weights))
