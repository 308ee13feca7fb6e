"""A profile's samples one by one, which is handy in a test and too slow for the product."""

from typing import NamedTuple


class Row(NamedTuple):
    time: int
    """Nanoseconds since the first recording started."""
    thread: int
    weight: int
    event: int
    idle: bool
    end: int
    stack: int


def rows_of(profile, idle=False):
    """In time order. Idle samples are included only on request."""
    started, contexts = profile.header.started, profile.contexts
    for time, weight, context, stack in zip(*profile.samples, strict=True):
        thread, event, is_idle, end = contexts[context]
        if idle or not is_idle:
            yield Row(time - started, thread, weight, event, is_idle, end, stack)
