"""The stretches in which Lwt's event loop did not turn, and what ran in them."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from agent.base.units import SECOND
from agent.profile.await_stacks import with_stacks
from agent.profile.figures import counted, length_of_time, share
from agent.profile.model import Profile, Stall
from agent.profile.tables import tasks_of
from agent.profile.view import Frame, View, build_view
from agent.recording.facts import LONG_STALL

# The hottest stack goes on for as long as one callee has this share of the stall.
_HOT_SHARE = 1 / 3


class Cause(NamedTuple):
    task: Frame
    """As `--by task` has it."""
    stack: list[Frame]
    """The hottest await stack, root first."""
    gc_share: float


def find_stalls(profile: Profile) -> list[Stall]:
    """In time order. One that reaches into the profile's range of time is given whole."""
    stalls: list[Stall] = []
    latest: dict[object, int] = {}
    for run in profile.runs:
        # The daemon's windows each have a part of a stall, with the same start by their own clocks.
        tolerance = SECOND // (2 * max(run.header.frequency, 1))
        for (start, thread), end in sorted(run.stalls.items()):
            known = latest.get(thread)
            if known is not None and abs(start - stalls[known].start) < tolerance:
                stalls[known] = stalls[known]._replace(end=max(end, stalls[known].end))
            else:
                latest[thread] = len(stalls)
                stalls.append(Stall(start, end, thread))
    first, last = profile.started, profile.started + profile.duration
    return sorted(stall for stall in stalls if stall.end >= first and stall.start < last)


def stall_lines(profile: Profile) -> list[tuple[str, str]]:
    """For the summary."""
    lengths = [stall.length for stall in find_stalls(profile) if stall.length > LONG_STALL]
    if not lengths:
        return []
    text = f"Lwt's event loop stood still for over {length_of_time(LONG_STALL)} "
    longest = length_of_time(max(lengths))
    if len(lengths) == 1:
        text += f"once, for {longest}"
    else:
        text += f"{counted(len(lengths), 'time')}, and for {longest} at most"
    return [("Stalls", f"{text}; see `report --stalls`")]


def causes(profile: Profile, stalls: Sequence[Stall]) -> list[Cause | None]:
    """None where the profile lacks the stall's samples: it is condensed, or filtered."""
    if profile.resolution or not stalls:
        return [None] * len(stalls)
    physical = build_view(with_stacks(profile, awaited=False), fold_lwt=False)
    awaited = build_view(with_stacks(profile, awaited=True))
    task_frames, tasks = tasks_of(physical.frames, physical.tree)
    found: list[Cause | None] = []
    for stall in stalls:
        by_task = Counter[int]()
        for node, count in _counts(physical, stall).items():
            by_task[tasks[node]] += count
        stacks = [(awaited.stack(node), count) for node, count in _counts(awaited, stall).items()]
        if not by_task or not stacks:
            found.append(None)
            continue
        frames, whole = awaited.frames, sum(count for _, count in stacks)
        in_gc = sum(n for stack, n in stacks if any(frames[each].kind == "gc" for each in stack))
        hottest = [frames[each] for each, _ in groupby(_hottest(stacks, whole))]
        found.append(Cause(task_frames[by_task.most_common(1)[0][0]], hottest, share(in_gc, whole)))
    return found


def _counts(view: View, stall: Stall) -> Counter[int]:
    """The stall's samples, by stack."""
    times, _, contexts, stacks = view.samples
    rows = range(bisect_right(times, stall.start), bisect_right(times, stall.end))
    known = view.profile.contexts
    return Counter(stacks[row] for row in rows if known[contexts[row]].thread == stall.thread)


def _hottest(stacks: list[tuple[list[int], int]], whole: int) -> list[int]:
    path: list[int] = []
    while True:
        depth, callees = len(path), Counter[int]()
        stacks = [(stack, count) for stack, count in stacks if len(stack) > depth]
        for stack, count in stacks:
            callees[stack[depth]] += count
        callee = max(callees, key=callees.__getitem__, default=None)
        if callee is None or (path and callees[callee] < _HOT_SHARE * whole):
            return path
        path.append(callee)
        stacks = [(stack, count) for stack, count in stacks if stack[depth] == callee]
