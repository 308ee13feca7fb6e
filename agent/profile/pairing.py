"""Gives a function one name across recordings, although its line, stamp and rank may change.

Namesakes, such as the closures of one function, form a family. A member is paired by the
fingerprint of its code. The members that this leaves in doubt count as one, since their sum is
right however they correspond.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from agent.profile.model import Profile
from agent.profile.roles import UNNAMED_CODE, is_named
from agent.recording.code import Function, Location, ModuleInfo

_RANK = re.compile(r" #\d+$")
_ADDRESS = re.compile(r"(?<=\bsub)_[0-9a-f]+\b")
_UNNAMED = UNNAMED_CODE.name
_START = attrgetter("start")
# No file has this name.
_NO_IMAGE = "/"


class _Build(NamedTuple):
    image: str
    identity: Hashable
    """A string if it is a hash of the code."""

    def key(self, function: Function) -> str | int:
        """Tells functions apart in this build, whichever symbols each recording of it had."""
        is_placed = function.size and isinstance(self.identity, str)
        return function.start if is_placed else function.key or function.name


_Functions = dict[str | int, Function]


def with_common_names(*profiles: Profile) -> list[Profile]:
    """Names come from the last build that has the function.

    Code without a name is paired only between profiles. Within one, its addresses are still of use.
    """
    if sum(len(profile.runs) for profile in profiles) == 1:
        return list(profiles)
    builds = [_builds(profile, profiles) for profile in profiles]
    images: dict[str, dict[_Build, _Functions]] = defaultdict(dict)
    for profile, build_of in zip(profiles, builds, strict=True):
        for build in build_of.values():
            images[build.image].setdefault(build, {})
        for module, function in dict.fromkeys(place[1:3] for place in profile.locations):
            if function:
                known, key = images[build_of[module].image][build_of[module]], build_of[module].key
                known[key(function)] = max(function, known.get(key(function), function), key=_worth)
    comparing = len(profiles) > 1
    common = {
        (build, key): function
        for image in images.values()
        for build, key, function in _common_functions(image, comparing)
    }

    @cache
    def with_symbols(build: _Build) -> list[Function]:
        known = images[build.image][build].values() if isinstance(build.identity, str) else ()
        return sorted((function for function in known if function.symbol), key=_START)

    def renamed(location: Location, build: _Build) -> Location:
        if function := location.function or _at(with_symbols(build), location.link_address):
            function = common[build, build.key(function)]
        elif comparing and len(images[build.image]) > 1:
            # An address means nothing in another build.
            function = UNNAMED_CODE
        return location if function == location.function else location._replace(function=function)

    return [
        replace(profile, locations=[renamed(p, build_of[p.module]) for p in profile.locations])
        for profile, build_of in zip(profiles, builds, strict=True)
    ]


def _builds(profile: Profile, sides: tuple[Profile, ...]) -> dict[ModuleInfo | None, _Build]:
    """Files that one side lacks count as builds of one image, like web-1 and web-2."""
    shared = set.intersection(*({module.name for module in side.modules} for side in sides))
    # Without a hash, only the same boot of a guest is known to have the same code.
    boots = frozenset((run.header.host, run.header.id, run.header.uuid) for run in profile.runs)
    found: dict[ModuleInfo | None, _Build] = {}
    for module in profile.modules:
        identity = module.text_hash or module.build_id or (boots, module)
        found[module] = _Build(module.name if module.name in shared else "", identity)
    return found | {None: _Build(_NO_IMAGE, frozenset(found.values()))}


def _at(functions: list[Function], address: int) -> Function | None:
    index = bisect_right(functions, address, key=_START) - 1
    is_inside = index >= 0 and address < functions[index].start + functions[index].size
    return functions[index] if is_inside else None


def _worth(function: Function) -> tuple[bool, bool]:
    return bool(function.symbol), is_named(function)


def _common_functions(
    builds: dict[_Build, _Functions], comparing: bool
) -> Iterator[tuple[_Build, str | int, Function]]:
    """Every function of one image, under the name that it has in all the builds."""
    families: dict[str, dict[_Build, _Functions]] = defaultdict(lambda: defaultdict(dict))
    stripped = [
        {function.name for function in functions.values() if function.language == "c"}
        for functions in builds.values()
        if comparing and functions and not any(f.symbol for f in functions.values())
    ]
    for build, functions in builds.items():
        for key, function in functions.items():
            hidden = any(_lacks_name(names, function) for names in stripped)
            families[_UNNAMED if hidden else _family(function)][build][key] = function
    for family, members in families.items():
        in_doubt = comparing and len(builds) > 1 if family == _UNNAMED else len(members) > 1
        paired, rest = _common_names(family, list(members.values())) if in_doubt else ({}, "")
        for build, functions in members.items():
            for key, function in functions.items():
                name = paired.get(function.fingerprint, rest)
                renamed = function._replace(name=name) if name else function
                yield build, key, UNNAMED_CODE if name == _UNNAMED else renamed


def _lacks_name(c_names: set[str], function: Function) -> bool:
    """Whether a stripped build, with these names for C, would not have had this one."""
    if function.language == "ocaml" or function.name in c_names:
        return False
    # Release 0.2 recognised only this function of the runtime.
    return bool(function.symbol) or (function.language == "c" and c_names == {"caml_call_gc"})


def _family(function: Function) -> str:
    if function.name.startswith("sub_") and not is_named(function):
        return _UNNAMED
    family = _RANK.sub("", function.key or function.name)
    return family if function.symbol else _ADDRESS.sub("", family)


def _common_names(family: str, builds: list[_Functions]) -> tuple[dict[str, str], str]:
    """By fingerprint for the members that each build has once, and one name for all the rest."""
    if family == _UNNAMED:
        return {}, family
    counts = [Counter(f.fingerprint for f in functions.values()) for functions in builds]
    paired = {
        function.fingerprint: function.name
        for function in builds[-1].values()
        if function.fingerprint and all(count[function.fingerprint] == 1 for count in counts)
    }
    left = [[f.name for f in each.values() if f.fingerprint not in paired] for each in builds]
    alone = [names[0] for names in left if names] if max(map(len, left)) == 1 else []
    is_clear = alone and alone[-1] not in paired.values()
    return paired, alone[-1] if is_clear else f"{family} (grouped)"
