"""Accounts for the CPU time that the host counted and that no sample stands for."""

from agent.profile.model import Profile
from agent.recording.facts import CPU_TIME
from agent.recording.payloads import TALLY_FIGURES

_UNSAMPLED = TALLY_FIGURES.index("unsampled_time")


def unsampled_by_slice(profile: Profile, length: int) -> list[int]:
    """For each slice of time from the profile's start. A batch's is spread evenly over it."""
    origin, times = profile.started, [0] * (profile.duration // length + 1)
    timed = (run for run in profile.runs if CPU_TIME in run.header.events)
    for interval in (interval for run in timed for interval in run.intervals):
        start = interval.start - origin
        end, left = max(interval.end - origin, start + 1), interval.figures[_UNSAMPLED]
        while left:
            stop = min((start // length + 1) * length, end)
            part = left * (stop - start) // (end - start)
            times[start // length] += part
            start, left = stop, left - part
    return times
