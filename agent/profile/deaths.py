"""The guests that ended while they were recorded."""

from typing import NamedTuple

from agent.profile.figures import date
from agent.profile.model import Profile
from agent.recording.code import Line
from agent.recording.death import DEATH, Death, describe_line
from agent.recording.facts import Header

_MAX_DEATHS = 5
_MAX_FRAMES = 20


class RecordedDeath(NamedTuple):
    header: Header
    time: int
    """Unix time in nanoseconds, at which it was noticed."""
    death: Death


def deaths(profile: Profile) -> list[RecordedDeath]:
    """Oldest first."""
    found = [
        RecordedDeath(
            run.header, run.intervals[-1].end if run.intervals else run.header.started, death
        )
        for run in profile.runs
        for kind, value in run.facts
        if kind == DEATH and (death := Death.of_fact(value))
    ]
    return sorted(found, key=lambda each: each.time)


def describe_deaths(profile: Profile) -> list[tuple[str, str]]:
    """Labelled lines for the latest few, with the frames of the last one that has any."""
    found = deaths(profile)
    lines = [("Ended", f"{len(found) - _MAX_DEATHS:,} more times, which `json` lists")]
    lines = lines if len(found) > _MAX_DEATHS else []
    detailed = next((each for each in reversed(found[-_MAX_DEATHS:]) if each.death.stack), None)
    for each in found[-_MAX_DEATHS:]:
        header, time, death = each
        lines.append(("Ended", f"at {date(time)}, '{header.name}' {death.words}"))
        if each is detailed and death.backtrace:
            lines += _frames("Raised in", death.backtrace)
        elif each is detailed:
            lines += _frames("Last stack", death.stack)
    return lines


def _frames(label: str, frames: tuple[Line, ...]) -> list[tuple[str, str]]:
    texts = [describe_line(line) for line in frames[:_MAX_FRAMES]]
    if len(frames) > _MAX_FRAMES:
        texts.append(f"and {len(frames) - _MAX_FRAMES} more, which `json` lists")
    return [("" if index else label, text) for index, text in enumerate(texts)]
