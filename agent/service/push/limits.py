"""Changes what Pyroscope would refuse in a profile, or would cut at the wrong end."""

import re
from array import array
from dataclasses import replace
from functools import cache

from agent.profile.model import Profile
from agent.recording.code import Location
from agent.recording.facts import CPU_TIME
from agent.recording.tree import Tree
from symbolize.unwind.end import End

# It keeps the 1,000 frames nearest the root, and one of them is our marker.
_MAX_FRAMES = 999
# It keeps the last 65,535 bytes of a string, and making a character printable lengthens it.
_MAX_NAME_LENGTH = 6000


def within_limits(profile: Profile) -> Profile:
    locations = [_with_short_names(location) for location in profile.locations]
    profile = replace(profile, events=_sample_types(profile.events), locations=locations)
    return _with_shallow_stacks(profile) if max(profile.stacks.depths) > _MAX_FRAMES else profile


def _sample_types(events: list[str]) -> list[str]:
    """A hyphen is refused, and a colon would split the name of the profile's type."""
    names: list[str] = []
    for event in events:
        name = event if event == CPU_TIME else re.sub(r"\W", "_", event, flags=re.ASCII)
        while name in names:
            name += "_"
        names.append(name)
    return names


def _with_short_names(location: Location) -> Location:
    function, cut = location.function, slice(_MAX_NAME_LENGTH)
    if function and max(len(function.name), len(function.symbol)) > _MAX_NAME_LENGTH:
        function = function._replace(name=function.name[cut], symbol=function.symbol[cut])
        return location._replace(function=function)
    return location


def _with_shallow_stacks(profile: Profile) -> Profile:
    """Keeps the leaf end of each stack, as a walk does that goes too deep."""
    tree, samples = Tree(), profile.samples

    @cache
    def shortened(stack: int) -> int:
        return tree.add_stack(array("Q", profile.stack(stack)[:_MAX_FRAMES]).tobytes())

    too_deep = [context._replace(end=End.TOO_DEEP) for context in profile.contexts]
    contexts = array("I", samples.contexts)
    for row, stack in enumerate(samples.stacks):
        if profile.stacks.depths[stack] > _MAX_FRAMES:
            contexts[row] += len(too_deep)
    return replace(
        profile,
        contexts=profile.contexts + too_deep,
        repeats=profile.repeats * 2,
        stacks=tree,
        samples=samples._replace(
            contexts=contexts, stacks=array("I", map(shortened, samples.stacks))
        ),
    )
