"""Sorts frames by what they do: the program's work, the collector's, Lwt's or Xen's."""

import re
from enum import IntEnum
from functools import lru_cache

from agent.profile.patterns import is_marker
from agent.recording.code import Location
from symbolize.ocaml.roles import role_of

MARKER = "marker"


class Activity(IntEnum):
    """What a sample was doing. The innermost frame that says so decides."""

    AS_CALLER = 0
    PROGRAM = 1
    MINOR_GC = 2
    MAJOR_GC = 3
    LWT = 4
    HYPERCALL = 5


_HYPERCALL = re.compile(r"HYPERCALL_|HYPERVISOR_|_*hypercall(_page|\d)?\b")


def activity_of(location: Location) -> Activity:
    if location.in_xen:
        return Activity.HYPERCALL
    function = location.function
    return _activity_in(function.name, function.language) if function else Activity.AS_CALLER


@lru_cache(50_000)
def _activity_in(name: str, language: str) -> Activity:
    if _HYPERCALL.match(name):
        return Activity.HYPERCALL
    role = role_of(name, language)
    return Activity[role.name] if role else Activity.AS_CALLER


def kind_of(location: Location) -> str:
    """The colour of a frame: ocaml, native, gc, lwt, xen, unknown, or marker if it is not code."""
    function = location.function
    if function and not (function.symbol or function.language) and is_marker(function.name):
        return MARKER
    return _KINDS.get(activity_of(location)) or ("native" if location.function else "unknown")


_KINDS = {
    Activity.PROGRAM: "ocaml",
    Activity.MINOR_GC: "gc",
    Activity.MAJOR_GC: "gc",
    Activity.LWT: "lwt",
    Activity.HYPERCALL: "xen",
}
