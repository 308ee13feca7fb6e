"""Tells from a function's name whether it is the program's, the collector's, Lwt's or Xen's."""

import re
from enum import IntEnum
from functools import lru_cache

from agent.recording.code import Location


class Activity(IntEnum):
    """What a sample was doing. The innermost frame that says so decides."""

    AS_CALLER = 0
    PROGRAM = 1
    MINOR_GC = 2
    MAJOR_GC = 3
    LWT = 4
    HYPERCALL = 5


# The names are those of the runtimes of OCaml 4.13 to 5.3. A compiler may add `.part.0` and such.
_MINOR_GC = re.compile(
    r"(caml_(call_gc\d?|garbage_collection|alloc_small_dispatch|gc_dispatch|check_urgent_gc"
    r"|handle_gc_interrupt|poll_gc_work|minor_collection|gc_minor|\w*empty_minor_heap\w*"
    r"|oldify_\w+)|oldify_\w+)\b"
)
_MAJOR_GC = re.compile(
    r"(caml_(\w*major_collection_slice|finish_(major_cycle|marking|sweeping)|sweep|compact_heap\w*"
    r"|darken_all_roots\w*|gc_(major|full_major|compaction|major_slice))|major_collection_slice"
    r"|(mark|sweep|clean)_slice\w*|do_some_marking|do_compaction|(pool|large_alloc)_sweep"
    r"|(stw_)?cycle_all_domains\w*|ephe_(mark|sweep))\b"
)
_HYPERCALL = re.compile(r"HYPERCALL_|HYPERVISOR_|_*hypercall(_page|\d)?\b")
_GLUE = re.compile(r"caml_(apply|curry|tuplify|send)\d")
_LWT = re.compile(
    r"Lwt(_(condition|engine|list|main|mutex|mvar|pool|seq|sequence|stream|switch))?\."
)
# Symbols give `Lwt.callback`; the frame table adds the enclosing modules and functions.
_LWT_CALLBACK = re.compile(r"Lwt\.([\w.']+\.)?callback(_\d+)?(?![\w.])")
_LWT_RESOLUTION = re.compile(
    r"Lwt\.([\w.']+\.)?(callback|resolve|iter_callback_list|iter_list|run_\w*callbacks\w*"
    r"|(run_in|leave)_resolution_loop|wakeup_(later_)?general)(_\d+)?\b"
)


def activity_of(location: Location) -> Activity:
    if location.in_xen:
        return Activity.HYPERCALL
    function = location.function
    return _activity_in(function.name, function.language) if function else Activity.AS_CALLER


@lru_cache(50_000)
def _activity_in(name: str, language: str) -> Activity:
    for pattern, activity in (
        (_HYPERCALL, Activity.HYPERCALL),
        (_MAJOR_GC, Activity.MAJOR_GC),
        (_MINOR_GC, Activity.MINOR_GC),
        (_LWT, Activity.LWT),
        (_GLUE, Activity.AS_CALLER),
    ):
        if pattern.match(name):
            return activity
    return Activity.PROGRAM if language == "ocaml" else Activity.AS_CALLER


def is_lwt_callback(name: str) -> bool:
    """Whether this frame is Lwt resuming one of the program's closures."""
    return bool(_LWT_CALLBACK.match(name))


def is_lwt_resolution(name: str) -> bool:
    """Whether this frame is one of those that repeat for each promise in a chain."""
    return bool(_LWT_RESOLUTION.match(name))


def kind_of(location: Location) -> str:
    """The colour of a frame: ocaml, native, gc, lwt, xen or unknown."""
    return _KINDS.get(activity_of(location)) or ("native" if location.function else "unknown")


_KINDS = {
    Activity.PROGRAM: "ocaml",
    Activity.MINOR_GC: "gc",
    Activity.MAJOR_GC: "gc",
    Activity.LWT: "lwt",
    Activity.HYPERCALL: "xen",
}
