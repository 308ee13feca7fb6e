import pytest

from agent.profile.significance import Sampling, SignificanceTest

WHOLE = 10**10


@pytest.mark.parametrize("growing", [False, True])
@pytest.mark.parametrize(
    "after", [Sampling(WHOLE, 3 * WHOLE, 1e6, 0), Sampling(WHOLE // 5, WHOLE // 5, 1e7, 0.3)]
)
def test_margins_lie_where_a_change_becomes_significant(growing, after):
    test = SignificanceTest(Sampling(WHOLE, WHOLE, 1e6, 0.01), after, 4.5)
    margins = test.margins(growing)

    def is_significant(lesser, change):
        fractions = (lesser, lesser + change)[:: 1 if growing else -1]
        return test.delta(fractions[0] * WHOLE, fractions[1] * after.whole).significant

    # Halfway between two entries is where a viewer's straight line is furthest off.
    for step in range(85):
        lesser, margin = ((step + 0.5) / 100) ** 2, (margins[step] + margins[step + 1]) / 2
        assert is_significant(lesser, 1.02 * margin) and not is_significant(lesser, 0.98 * margin)
