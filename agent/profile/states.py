"""Where each vCPU's time went in timer recordings: running, waiting, blocked or paused."""

from typing import NamedTuple

from agent.profile.figures import percent, share
from agent.profile.model import Interval, Profile, merge_intervals
from agent.recording.facts import StateTally
from agent.recording.payloads import TALLY_FIGURES

_MAX_LINES = 4
_PAUSED_TIME = TALLY_FIGURES.index("paused_time")


class States(NamedTuple):
    """In nanoseconds. The first is Xen's own count, and the ticks share out the rest."""

    running: int
    waiting: int
    blocked: int
    paused: int


def states(profile: Profile) -> dict[tuple[str, int], States]:
    """By the guest's name and the vCPU's number."""
    intervals: dict[str, list[Interval]] = {}
    for run in profile.runs:
        intervals.setdefault(run.header.name, []).extend(i for i in run.intervals if i.states)
    size, result = len(StateTally._fields), {}
    for name, batches in intervals.items():
        whole = merge_intervals(batches)
        starts = range(0, len(whole.states), size)
        tallies = [StateTally._make(whole.states[start : start + size]) for start in starts]
        busiest = max((tally.running for tally in tallies), default=0)
        for number, tally in enumerate(tallies):
            # No tick falls within our own pauses, which come when a vCPU runs.
            ours = round(whole.figures[_PAUSED_TIME] * share(tally.running, busiest))
            if tally.elapsed:
                result[name, number] = _share_out(tally, ours)
    return result


def state_lines(profile: Profile, verbose: bool) -> list[tuple[str, str]]:
    """A label and a sentence for each vCPU, or one for all of them if they are many."""
    several_guests = len(profile.names) > 1
    rows = [
        (f"vCPU {number}", f"{name}: " if several_guests else "", times)
        for (name, number), times in states(profile).items()
    ]
    if len(rows) > _MAX_LINES and not verbose:
        whole = States._make(map(sum, zip(*(times for _, _, times in rows), strict=True)))
        rows = [("vCPUs", f"all {len(rows)}: ", whole)]
    how = ("", "") if profile.simulated else (" (measured)", " (sampled)")
    lines = []
    for label, whose, times in rows:
        first, *rest = (
            f"{name} {percent(share(time, sum(times)))}" for name, time in times._asdict().items()
        )
        lines.append((label, f"{whose}{first}{how[0]}; {', '.join(rest)}{how[1]}"))
    return lines


def _share_out(tally: StateTally, our_pauses: int) -> States:
    rest, paused = max(tally.elapsed - tally.running, 0), tally.paused + our_pauses
    if not tally.blocked + paused:
        return States(tally.running, rest, 0, 0)
    # On a CPU that it shares with the sampler, a running vCPU is always found waiting.
    waiting = min(tally.waiting, max(rest - tally.blocked - tally.paused, 0))
    blocked = (rest - waiting) * tally.blocked // (tally.blocked + paused)
    return States(tally.running, waiting, blocked, rest - waiting - blocked)
