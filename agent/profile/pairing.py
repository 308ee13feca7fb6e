"""Gives a function one name across builds, although its line, stamp and rank may change.

Namesakes, such as the closures of one function, form a family. Its members count as one, since
their sum is right however they correspond.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from agent.profile.model import Profile
from agent.profile.roles import UNNAMED_CODE, is_named
from agent.recording.code import Function, Location, ModuleInfo

_RANK = re.compile(r" #\d+$")
_ADDRESS = re.compile(r"(?<=\bsub)_[0-9a-f]+\b")
# No file has this name.
_NO_IMAGE = "/"

Build = Hashable
Members = dict[str, Function]
"""A family's functions in one build, by their keys."""


def with_common_names(*profiles: Profile) -> list[Profile]:
    """Names come from the last build that has the function.

    Code without a name is paired only between profiles. Within one, its addresses are still of use.
    """
    if sum(len(profile.runs) for profile in profiles) == 1:
        return list(profiles)
    builds = [_builds(profile, profiles) for profile in profiles]
    counts = Counter(image for image, _ in {each for side in builds for each in side.values()})
    comparing = len(profiles) > 1
    families: dict[tuple[str, str], dict[Build, Members]] = defaultdict(lambda: defaultdict(dict))
    for profile, build_of in zip(profiles, builds, strict=True):
        for module, function in dict.fromkeys(place[1:3] for place in profile.locations):
            if function and (comparing or _family(function) != UNNAMED_CODE.name):
                image, build = build_of[module]
                families[image, _family(function)][build][_key(function)] = function
    names = {
        (image, build, key): name
        for (image, family), members in families.items()
        for build, key, name in _names(family, members, counts[image])
    }

    def renamed(location: Location, image: str, build: Build) -> Location:
        if function := location.function:
            name = names.get((image, build, _key(function)), function.name)
            if name == function.name:
                return location
            function = UNNAMED_CODE if name == UNNAMED_CODE.name else function._replace(name=name)
        elif comparing and counts[image] > 1:
            # An address means nothing in another build.
            function = UNNAMED_CODE
        return location._replace(function=function)

    return [
        replace(profile, locations=[renamed(p, *build_of[p.module]) for p in profile.locations])
        for profile, build_of in zip(profiles, builds, strict=True)
    ]


def _builds(
    profile: Profile, sides: tuple[Profile, ...]
) -> dict[ModuleInfo | None, tuple[str, Build]]:
    """Each module's image and build. Files that one side lacks count as builds of one image."""
    shared = set.intersection(*({module.name for module in side.modules} for side in sides))
    # Without a hash, only the same boot of a guest is known to have the same code.
    boots = frozenset((run.header.host, run.header.id, run.header.uuid) for run in profile.runs)
    found: dict[ModuleInfo | None, tuple[str, Build]] = {}
    for module in profile.modules:
        build = module.text_hash or module.build_id or (boots, module)
        found[module] = module.name if module.name in shared else "", build
    return found | {None: (_NO_IMAGE, frozenset(found.values()))}


def _key(function: Function) -> str:
    return function.key or function.name


def _family(function: Function) -> str:
    if function.name.startswith("sub_") and not is_named(Location(0, function=function)):
        return UNNAMED_CODE.name
    family = _RANK.sub("", _key(function))
    return family if function.symbol else _ADDRESS.sub("", family)


def _names(
    family: str, builds: dict[Build, Members], build_count: int
) -> Iterator[tuple[Build, str, str]]:
    """The build, the key and the common name of each member. The image has `build_count` builds."""
    if build_count == 1 or (len(builds) == 1 and family != UNNAMED_CODE.name):
        for build, members in builds.items():
            yield from ((build, key, function.name) for key, function in members.items())
        return
    rest = family if family == UNNAMED_CODE.name else f"{family} (grouped)"
    *_, last = builds.values()
    if family != UNNAMED_CODE.name and max(map(len, builds.values())) == 1:
        [rest] = (function.name for function in last.values())
    yield from ((build, key, rest) for build, members in builds.items() for key in members)
