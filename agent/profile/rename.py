"""Gives the addresses of a profile other names than they were recorded with."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from agent.profile.model import Profile
from agent.profile.numbering import Numbering
from agent.recording.code import Function, Line, Location
from agent.recording.tree import Tree

TargetKey = tuple[str, int]
"""The name and id of a domain or process."""

Locate = Callable[[TargetKey, int, Location], Location]

_GENERATED_ROW = (int, int, str, int, int, str, int)


def relocate(profile: Profile, locate: Locate, changes: list[int]) -> Profile:
    """For code that moves: `locate` is given a sample's target, its Unix time and a frame.

    It must give the same answers from one of the sorted Unix times in `changes` to the next.
    """
    targets = [profile.threads[context.thread][:2] for context in profile.contexts]
    locations, tree = Numbering[Location](), Tree()
    old, stacks, epoch = profile.stacks, array("I"), 0
    copies: dict[TargetKey, dict[int, int]] = defaultdict(lambda: {0: 0})
    samples, alternate = profile.samples, profile.alternate
    rows = (row for each in (samples, alternate) if each for row in zip(*each, strict=True))
    for time, _, context, stack in rows:
        if epoch != (epoch := bisect_right(changes, time)):
            copies.clear()
        nodes, unseen, node = copies[targets[context]], [], stack
        while node not in nodes:
            unseen.append(node)
            node = old.parents[node]
        for node in reversed(unseen):
            location = locate(targets[context], time, profile.locations[old.keys[node]])
            nodes[node] = tree.child(nodes[old.parents[node]], locations[location])
        stacks.append(nodes[stack])
    alternate = alternate and alternate._replace(stacks=stacks[len(samples.stacks) :])
    samples = samples._replace(stacks=stacks[: len(samples.stacks)])
    moved = replace(profile, stacks=tree, samples=samples, alternate=alternate)
    return with_locations(moved, list(locations))


def with_locations(profile: Profile, locations: list[Location]) -> Profile:
    modules = dict.fromkeys(location.module for location in locations)
    return replace(profile, locations=locations, modules=[module for module in modules if module])


def name_generated(profile: Profile) -> Profile:
    """Applies the names that a JIT compiler gave out only after its code had been sampled."""
    histories: dict[tuple[TargetKey, int], dict[int, Function]] = defaultdict(dict)
    for run in profile.runs:
        header = run.header
        tables = (rows for kind, rows in run.facts if kind == "generated" and type(rows) is list)
        for row in (row[:7] for rows in tables for row in rows if type(row) is list):
            if tuple(map(type, row)) == _GENERATED_ROW:
                address, since, name, *rest = row
                history = histories[(header.name, header.id), address]
                history[header.started + since] = Function(name, name, *rest)
    if not histories:
        return profile
    times = {key: sorted(history) for key, history in histories.items()}

    def locate(target: TargetKey, time: int, location: Location) -> Location:
        key = target, location.address
        if not (earlier := bisect_right(times.get(key, ()), time)):
            return location
        function = histories[key][times[key][earlier - 1]]
        lines = (Line(function.name, function.file, function.line),) if function.file else ()
        return location._replace(function=function, lines=lines)

    return relocate(profile, locate, sorted({time for each in times.values() for time in each}))
