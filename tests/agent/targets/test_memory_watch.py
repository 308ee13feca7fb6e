"""When a target's memory is searched for a runtime."""

from agent.targets.memory_watch import MemoryWatch


def searches(batches):
    """The numbers of the batches before which it looks at the target's code."""
    found = []
    watch = MemoryWatch(lambda: found.append(number) or [])
    for number, has_run in enumerate(batches):  # noqa: B007
        watch.is_due(has_run)
    return found


def test_searches_grow_rare_and_end():
    assert searches([True] * 5000) == [0, 1, 3, 7, 15, 31, 63, 127, 255]


def test_a_target_that_starts_and_then_sleeps_is_searched_once_more():
    assert searches([True] * 3 + [False] * 50) == [0, 1, 3]
