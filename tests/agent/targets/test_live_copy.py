"""The ranges of a copy, against sets of pages."""

from hypothesis import given, settings
from hypothesis import strategies as st

from agent.targets.live_copy import whole_pages, without

RANGES = st.lists(st.tuples(st.integers(0, 100_000), st.integers(0, 100_000)), max_size=5)


def pages(ranges):
    return {p for start, end in ranges if start < end for p in range(start >> 12, -(-end >> 12))}


@settings(deadline=None)
@given(RANGES, RANGES)
def test_what_is_left_without_the_holes(ranges, holes):
    left = without(whole_pages(ranges), whole_pages(holes))
    assert pages(left) == pages(ranges) - pages(holes)
    assert left == whole_pages(left)
