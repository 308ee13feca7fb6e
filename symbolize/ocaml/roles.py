"""Tells from a function's name whose it is: the collector's, Lwt's or some module's."""

import re
from enum import Enum, auto
from pathlib import PurePath


class Role(Enum):
    PROGRAM = auto()
    ENTERING_GC = auto()
    """On the way to either collector."""
    MINOR_GC = auto()
    MAJOR_GC = auto()
    LWT = auto()


# The names are those of the runtimes of OCaml 4.13 to 5.3. A compiler may add `.part.0` and such.
_ENTERING_GC = re.compile(
    r"caml_(call_gc\d?|garbage_collection|alloc_small_dispatch|gc_dispatch|check_urgent_gc"
    r"|handle_gc_interrupt|poll_gc_work)\b"
)
_MINOR_GC = re.compile(
    r"(caml_(minor_collection|gc_minor|\w*empty_minor_heap\w*|oldify_\w+)|oldify_\w+)\b"
)
_MAJOR_GC = re.compile(
    r"(caml_(\w*major_collection_slice|finish_(major_cycle|marking|sweeping)|sweep|compact_heap\w*"
    r"|darken_all_roots\w*|gc_(major|full_major|compaction|major_slice))|major_collection_slice"
    r"|(mark|sweep|clean)_slice\w*|do_some_marking|do_compaction|(pool|large_alloc)_sweep"
    r"|(stw_)?cycle_all_domains\w*|ephe_(mark|sweep))\b"
)
_GLUE = re.compile(r"caml_((apply|curry|tuplify|send)\d|c_call(_stack_args)?\b)")
_LWT = re.compile(
    r"Lwt(_(condition|direct|engine|list|main|mutex|mvar|pool|pqueue|result|rte|runtime_events"
    r"|seq|sequence|stream|switch))?\."
)
# Symbols give `Lwt.callback`; the frame table adds the enclosing modules and functions.
# Lwt 6's direct style runs its tasks from a queue of its own, each in a fiber.
_LWT_CALLBACK = re.compile(
    r"(Lwt\.([\w.']+\.)?callback|Lwt_direct\.(\w+\.)?(run_all_tasks|run_f|run_f_and_set_res))"
    r"(_\d+)?(?![\w.])"
)
_LWT_RESOLUTION = re.compile(
    r"Lwt\.([\w.']+\.)?(callback|resolve|iter_callback_list|iter_list|run_\w*callbacks\w*"
    r"|(run_in|leave)_resolution_loop|wakeup_(later_)?general)(_\d+)?\b"
)
_MODULES = re.compile(r"([A-Z][\w']*\.)+")
_STDLIB = re.compile(r"Stdlib\.|Camlinternal|Std_exit\.")


def role_of(name: str, language: str) -> Role | None:
    """None for a function that works for whichever called it."""
    for pattern, role in (
        (_MAJOR_GC, Role.MAJOR_GC),
        (_MINOR_GC, Role.MINOR_GC),
        (_ENTERING_GC, Role.ENTERING_GC),
        (_LWT, Role.LWT),
        (_GLUE, None),
    ):
        if pattern.match(name):
            return role
    return Role.PROGRAM if language == "ocaml" else None


def is_glue(name: str) -> bool:
    """Whether this function only passes a call on."""
    return bool(_GLUE.match(name))


def is_stdlib(name: str) -> bool:
    return bool(_STDLIB.match(name))


def module_of(name: str, file: str) -> str:
    """The module that is a source file: `Tcp.Flow` for `Tcp.Flow.Rx.input` in flow.ml."""
    found = _MODULES.match(name)
    modules = found[0].split(".")[:-1] if found else []
    stem = PurePath(file).name.partition(".")[0]
    if (unit := stem[:1].upper() + stem[1:]) in modules:
        del modules[modules.index(unit) + 1 :]
    return ".".join(modules)


def library_of(module: str) -> str:
    """A library that does not wrap its modules in one leaves no trace, so each stands alone."""
    if is_stdlib(f"{module}."):
        return "Stdlib"
    return "Lwt" if _LWT.match(f"{module}.") else module.partition(".")[0]


def is_lwt_callback(name: str) -> bool:
    """Whether this frame is Lwt resuming one of the program's closures."""
    return bool(_LWT_CALLBACK.match(name))


def is_lwt_resolution(name: str) -> bool:
    """Whether this frame is one of those that repeat for each promise in a chain."""
    return bool(_LWT_RESOLUTION.match(name))
