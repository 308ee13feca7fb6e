"""Accounts for the CPU time that the host counted and that no sample stands for."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import replace

from agent.profile import column_ops
from agent.profile.figures import share
from agent.profile.model import Interval, Profile, Run, Samples
from agent.profile.summary import totals
from agent.profile.view import samples_where
from agent.recording.facts import CPU_TIME
from agent.recording.payloads import TALLY_FIGURES

_UNSAMPLED = TALLY_FIGURES.index("unsampled_time")
# With fewer, one sample could come to stand for a long time.
_STRETCH_SAMPLES = 100


def unsampled_share(profile: Profile) -> float:
    whole = profile.unfiltered or profile
    unsampled = sum(each.figures[_UNSAMPLED] for each in _timed(whole.runs))
    return share(unsampled, totals(whole).sampled_time + unsampled)


def scaled_to_count(profile: Profile) -> Profile:
    """Shares each target's unsampled time among the busy samples that were taken around it."""
    # The tallies cannot follow the filters by vCPU and pattern.
    whole = profile.unfiltered or profile
    times, weights, contexts, _ = profile.samples
    weights = weights[:]
    for target in dict.fromkeys((run.header.name, run.header.id) for run in whole.runs):
        busy = {
            context
            for context in whole.contexts
            if whole.threads[context.thread][:2] == target
            and whole.events[context.event] == CPU_TIME
            and not context.idle
        }
        runs = [run for run in whole.runs if (run.header.name, run.header.id) == target]
        wanted, first = array("I", [context in busy for context in whole.contexts]), 0
        for end, factor in _stretches(runs, samples_where(whole, whole.samples, busy.__contains__)):
            rows = slice(first, first := bisect_left(times, end))
            weights[rows] = column_ops.scaled(weights[rows], contexts[rows], wanted, factor)
    return replace(profile, samples=profile.samples._replace(weights=weights))


def _stretches(runs: list[Run], busy: Samples) -> Iterator[tuple[int, float]]:
    """The end of each stretch of time, and its counted CPU time over its sampled time."""
    first = unsampled = 0
    for interval in sorted(_timed(runs), key=lambda each: each.end):
        unsampled += interval.figures[_UNSAMPLED]
        last = bisect_left(busy.times, interval.end)
        if min(last - first, len(busy.times) - last) >= _STRETCH_SAMPLES:
            yield interval.end, 1 + share(unsampled, sum(busy.weights[first:last]))
            first, unsampled = last, 0
    yield 2**64, 1 + share(unsampled, sum(busy.weights[first:]))


def _timed(runs: list[Run]) -> list[Interval]:
    return [each for run in runs if CPU_TIME in run.header.events for each in run.intervals]


def unsampled_by_slice(profile: Profile, edges: list[int]) -> list[int]:
    """Between each two of these times, which span the profile. A batch's is spread evenly."""
    times = [0] * (len(edges) - 1)
    for interval in _timed(profile.runs):
        start, end, left = interval.start, interval.end, interval.figures[_UNSAMPLED]
        while left and start < end:
            index = bisect_right(edges, start) - 1
            stop = min(edges[index + 1], end)
            part = left * (stop - start) // (end - start)
            times[index] += part
            start, left = stop, left - part
    return times
