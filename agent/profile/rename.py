"""Gives the addresses of a profile other names than they were recorded with."""

from collections.abc import Callable
from dataclasses import replace

from agent.profile.model import Profile
from agent.profile.numbering import Numbering
from agent.recording.code import Location
from agent.recording.tree import Tree


def relocate(profile: Profile, locate: Callable[[int, Location], Location]) -> Profile:
    """For code that moves: `locate` is given each sample's Unix time and each of its frames."""
    locations, tree = Numbering[Location](), Tree()
    stacks = profile.samples.stacks[:]
    for index, time in enumerate(profile.samples.times):
        node = 0
        for location in reversed(profile.stack(stacks[index])):
            node = tree.child(node, locations[locate(time, profile.locations[location])])
        stacks[index] = node
    moved = replace(profile, stacks=tree, samples=profile.samples._replace(stacks=stacks))
    return with_locations(moved, list(locations))


def with_locations(profile: Profile, locations: list[Location]) -> Profile:
    modules = dict.fromkeys(location.module for location in locations)
    return replace(profile, locations=locations, modules=[module for module in modules if module])
