"""Sorts frames by what they do: the program's work, the collector's, Lwt's or Xen's."""

import re
from enum import IntEnum
from functools import lru_cache

from agent.profile.patterns import is_marker
from agent.recording.code import WAKE_UP, Function, Location
from symbolize.ocaml.roles import role_of

MARKER = "marker"
UNNAMED_CODE = Function("[unnamed code]")


class Activity(IntEnum):
    """What a sample was doing. The innermost frame that says so decides."""

    AS_CALLER = 0
    PROGRAM = 1
    ENTERING_GC = 2
    MINOR_GC = 3
    MAJOR_GC = 4
    LWT = 5
    MALLOC = 6
    CLOCK = 7
    INTERRUPT = 8
    HYPERCALL = 9
    WAKING = 10


# The names are those of Solo5, Mini-OS, Unikraft, Linux, glibc, musl and dlmalloc.
_NATIVE = {
    Activity.HYPERCALL: re.compile(r"HYPERCALL_|HYPERVISOR_|_*hypercall(_page|\d)?\b"),
    Activity.INTERRUPT: re.compile(
        r"(cpu_irq_\d+|intr_irq_handler|platform_intr_ack_irq"
        r"|(do_|asm_trap_|exc_xen_)?hypervisor_callback\d?|_?(ukplat|uk_intctlr)_irq_handle"
        r"|(asm_)?(sysvec_\w+|common_interrupt)|xen_(pv_)?evtchn_do_upcall)\b"
    ),
    Activity.CLOCK: re.compile(
        r"((pv|tsc)clock_\w+|solo5_clock_\w+|caml_get_(monotonic|wall)_time"
        r"|(ukplat_)?(monotonic|wall)_clock|_*(vdso_)?(clock_gettime|gettimeofday))\b"
    ),
    Activity.MALLOC: re.compile(
        r"(_*(libc_|int_|dl|x)?((m|c|re)alloc|c?free|(posix_)?memalign|aligned_alloc)"
        r"|uk_((m|c|re|p)alloc|p?free|posix_memalign)(_ifpages|_ifmalloc)?)\b"
    ),
}
_KINDS = {
    Activity.PROGRAM: "ocaml",
    Activity.ENTERING_GC: "gc",
    Activity.MINOR_GC: "gc",
    Activity.MAJOR_GC: "gc",
    Activity.LWT: "lwt",
    Activity.HYPERCALL: "xen",
    Activity.WAKING: "xen",
}


def activity_of(location: Location) -> Activity:
    if location.in_xen:
        return Activity.WAKING if location.name == WAKE_UP else Activity.HYPERCALL
    function = location.function
    if function is None or location.process:
        return Activity.AS_CALLER
    return _activity_in(function.name, function.language)


@lru_cache(50_000)
def _activity_in(name: str, language: str) -> Activity:
    if role := role_of(name, language):
        return Activity[role.name]
    # `free::List::new` is not `free`.
    found = (activity for activity, names in _NATIVE.items() if names.match(name))
    return Activity.AS_CALLER if "::" in name else next(found, Activity.AS_CALLER)


def is_named(function: Function | None) -> bool:
    """Whether it is known what this code is. OCaml code is, even without a name."""
    return bool(function and (function.symbol or function.language))


def kind_of(location: Location) -> str:
    """The colour of a frame: ocaml, native, gc, lwt, xen, unknown, or marker if it is not code."""
    if kind := _KINDS.get(activity_of(location)):
        return kind
    if location.process:
        return MARKER
    if location.function in (None, UNNAMED_CODE):
        return "unknown"
    return MARKER if is_marker(location.name) and not is_named(location.function) else "native"
