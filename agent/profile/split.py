"""Divides a profile between the program and what works on its behalf."""

from array import array

from agent.profile import column_ops
from agent.profile.figures import measure, percent, share
from agent.profile.linux import is_linux, linux_split
from agent.profile.model import Profile
from agent.profile.roles import Activity, activity_of, is_named
from agent.profile.view import samples_where
from agent.recording.tree import Tree
from symbolize.unwind.end import End

_MINOR, _MAJOR, _EITHER_GC, _UNKNOWN = "minor GC", "major GC", "GC", "unknown"
_PARTS = {
    Activity.PROGRAM: "program",
    Activity.ENTERING_GC: _EITHER_GC,
    Activity.MINOR_GC: _MINOR,
    Activity.MAJOR_GC: _MAJOR,
    Activity.LWT: "Lwt",
    Activity.MALLOC: "malloc",
    Activity.CLOCK: "clock",
    Activity.INTERRUPT: "interrupts",
    Activity.HYPERCALL: "hypercalls",
    Activity.WAKING: "sleep and wake-up",
    Activity.AS_CALLER: _UNKNOWN,
}
# What a collector allocates and frees is a part of collecting.
_SERVICES = (Activity.MALLOC, Activity.CLOCK)
_COLLECTING = (Activity.ENTERING_GC, Activity.MINOR_GC, Activity.MAJOR_GC)


def split(profile: Profile, event: int) -> dict[str, int | None]:
    """The weight of each part, idle left out. None is a part that cannot be seen.

    A Linux guest has parts of its own, and idle is one.
    """
    if is_linux(profile):
        return {**linux_split(profile, event)}
    weights = dict.fromkeys(_PARTS.values(), 0)
    has_ocaml = any(p.function and p.function.language == "ocaml" for p in profile.locations)
    for (activity, named, complete), weight in _cases(profile, event).items():
        if activity == Activity.AS_CALLER and named and (complete or not has_ocaml):
            activity = Activity.PROGRAM
        elif activity == Activity.PROGRAM and not named:
            activity = Activity.AS_CALLER
        elif activity == Activity.ENTERING_GC and named:
            activity = Activity.MINOR_GC
        weights[_PARTS[activity]] += weight
    hidden = []
    if weights[_EITHER_GC] and not weights[_MAJOR]:
        # A stripped image shows the way into the collectors, and nothing inside them.
        weights[_EITHER_GC] += weights[_MINOR]
        hidden += [_MINOR, _MAJOR]
    if weights[_UNKNOWN]:
        hidden += [part for part, weight in weights.items() if not weight]
    return {part: None if part in hidden else weight for part, weight in weights.items()}


def split_line(profile: Profile, event: int) -> str:
    """Only the parts that have any weight."""
    weights = {part: weight for part, weight in split(profile, event).items() if weight}
    if weights.keys() <= {_UNKNOWN}:
        return "cannot be told without the names of functions"
    whole = sum(weights.values())
    parts = ", ".join(f"{part} {percent(share(weight, whole))}" for part, weight in weights.items())
    return f"{parts} of {measure(profile.events[event], 'idle' in weights)}"


def _cases(profile: Profile, event: int) -> dict[tuple[Activity, bool, bool], int]:
    """Weights by the stack's activity, whether its leaf has a name, and whether it is complete."""
    samples = samples_where(profile, profile.samples, lambda c: c.event == event and not c.idle)
    by_location = list(map(activity_of, profile.locations))
    activities, callers, leaves = (
        column_ops.take(column_ops.inherit(profile.stacks, array("I", values)), samples.stacks)
        for values in (
            by_location,
            (0 if activity in _SERVICES else activity for activity in by_location),
            (1 + is_named(location.function) for location in profile.locations),
        )
    )
    complete = array("I", [context.end == End.ROOT for context in profile.contexts])
    paths, numbers = Tree(), Tree()
    columns = column_ops.take(complete, samples.contexts), leaves, callers, activities
    case_of_sample = column_ops.number_rows(paths, numbers, columns)
    weights = column_ops.sum_by(case_of_sample, samples.weights, numbers.size - 1)
    found: dict[tuple[Activity, bool, bool], int] = {}
    for node, weight in zip(numbers.keys[1 : numbers.size], weights, strict=True):
        activity, caller, leaf, whole = paths.path(node)
        case = Activity(caller if caller in _COLLECTING else activity), leaf == 2, bool(whole)
        found[case] = found.get(case, 0) + weight
    return found
