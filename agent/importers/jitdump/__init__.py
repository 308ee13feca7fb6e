"""Names code that was generated at run time, from a jitdump file."""

from array import array
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from agent.errors import AgentError
from agent.importers.jitdump.reader import JitCode, JitDump
from agent.profile.model import Profile
from agent.profile.numbering import Numbering
from agent.profile.rename import with_locations
from agent.recording.code import Function, Line, Location, ModuleInfo
from agent.recording.modules import MAX_TEXT
from agent.recording.tree import Tree

JIT_LABEL = "[jit]"


def name_jitted(profile: Profile, path: Path) -> Profile:
    """Give each nameless frame the function that was at its address when it was sampled."""
    if len({(thread.name, thread.id) for thread in profile.threads}) > 1:
        raise AgentError(
            f"{path} describes one program, not several. Report on its recording alone"
        )
    dump = JitDump(path)
    placed = dump.refresh()
    if not placed:
        raise AgentError(f"{path} describes no code. Is it the jit-PID.dump of the profiled run?")
    start, end = min(code.address for code in placed), max(code.end for code in placed)
    module = ModuleInfo(str(path.absolute()), start, end, label=JIT_LABEL)
    header = profile.header
    to_monotonic = header.started_monotonic - header.started

    @cache
    def name(code: JitCode, address: int) -> Location:
        return _location(module, code, address)

    def locate(time: int, location: Location) -> Location:
        if location.function:
            return location
        if header.started_monotonic:
            code = dump.code_at(location.address, time + to_monotonic)
        else:
            code = dump.sole_code_at(location.address)
        return name(code, location.address) if code else location

    return _relocate(profile, locate, sorted(code.time - to_monotonic for code in placed))


def _relocate(
    profile: Profile, locate: Callable[[int, Location], Location], changes: list[int]
) -> Profile:
    """`locate` gives the same answers from one of the Unix times in `changes` to the next."""
    locations, tree = Numbering[Location](), Tree()
    old, stacks = profile.stacks, array("I")
    nodes, epoch = {0: 0}, 0
    for time, stack in zip(profile.samples.times, profile.samples.stacks, strict=True):
        if epoch != (epoch := bisect_right(changes, time)):
            nodes = {0: 0}
        unseen, node = [], stack
        while node not in nodes:
            unseen.append(node)
            node = old.parents[node]
        for node in reversed(unseen):
            location = locate(time, profile.locations[old.keys[node]])
            nodes[node] = tree.child(nodes[old.parents[node]], locations[location])
        stacks.append(nodes[stack])
    moved = replace(profile, stacks=tree, samples=profile.samples._replace(stacks=stacks))
    return with_locations(moved, list(locations))


def _location(module: ModuleInfo, code: JitCode, address: int) -> Location:
    name = code.name[:MAX_TEXT]
    _, file, line = code.lines[0] if code.lines else (0, "", 0)
    function = Function(name, name, code.address, len(code.code), file, line)
    found = code.line_at(address)
    lines = (Line(name, found.file, found.line),) if found else ()
    return Location(address, module, function, lines)
