import random
from collections import Counter

import pytest

from agent.profile.comparison import compare
from agent.profile.significance import significant_weights
from tests.agent.recordings import PERIOD, Stack, make_profile


def box_weights(counts):
    """The weight of every path from the root, and of every path from a leaf."""
    weights = Counter()
    for stack, count in counts.items():
        for direction in (1, -1):
            for depth in range(len(stack) + 1):
                weights[direction, stack[::direction][:depth]] += count * PERIOD
    return weights


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_the_weights_listed_are_those_of_the_significant_boxes_of_both_graphs(seed, absolute):
    chance = random.Random(seed)
    stacks = [tuple(chance.choices("abc", k=chance.randint(1, 7))) for _ in range(80)]
    sides = [
        {stack: chance.choice([1, 3, 9, 12, 15, 60]) for stack in chance.sample(stacks, 60)}
        for _ in range(2)
    ]
    profiles = (make_profile([Stack(s, count) for s, count in side.items()]) for side in sides)
    comparison = compare(*profiles, absolute)
    before, after = map(box_weights, sides)
    pairs = {(before[box], after[box]) for box in before | after}
    expected = sorted(pair for pair in pairs if comparison.test.delta(*pair).significant)
    views = comparison.views(raw_frames=True)
    own = [view.own_totals(0)[1] for view in views]
    assert 0 < len(expected) < len(pairs)
    assert significant_weights(comparison.test, views[0].tree, own) == expected
