"""Accounts for the CPU time that the host counted and that no sample stands for."""

from array import array
from dataclasses import replace

from agent.profile import column_ops
from agent.profile.figures import share
from agent.profile.model import Interval, Profile
from agent.profile.summary import totals
from agent.recording.facts import CPU_TIME
from agent.recording.payloads import TALLY_FIGURES

_UNSAMPLED = TALLY_FIGURES.index("unsampled_time")


def unsampled_share(profile: Profile) -> float:
    sampled, unsampled = _times(profile)
    return share(unsampled, sampled + unsampled)


def scaled_to_count(profile: Profile) -> Profile:
    """Shares the unsampled time out among the busy samples, in proportion to their weights."""
    sampled, unsampled = _times(profile)
    if not (sampled and unsampled):
        return profile
    busy = array(
        "I", [not c.idle and profile.events[c.event] == CPU_TIME for c in profile.contexts]
    )
    samples = profile.samples
    weights = column_ops.scaled(samples.weights, samples.contexts, busy, 1 + unsampled / sampled)
    return replace(profile, samples=samples._replace(weights=weights))


def _times(profile: Profile) -> tuple[int, int]:
    """Sampled and unsampled, which are known only before the filters by vCPU and pattern."""
    whole = profile.unfiltered or profile
    return totals(whole).sampled_time, sum(each.figures[_UNSAMPLED] for each in _timed(whole))


def _timed(profile: Profile) -> list[Interval]:
    return [each for run in profile.runs if CPU_TIME in run.header.events for each in run.intervals]


def unsampled_by_slice(profile: Profile, length: int) -> list[int]:
    """For each slice of time from the profile's start. A batch's is spread evenly over it."""
    origin, times = profile.started, [0] * (profile.duration // length + 1)
    for interval in _timed(profile):
        start = interval.start - origin
        end, left = max(interval.end - origin, start + 1), interval.figures[_UNSAMPLED]
        while left:
            stop = min((start // length + 1) * length, end)
            part = left * (stop - start) // (end - start)
            times[start // length] += part
            start, left = stop, left - part
    return times
