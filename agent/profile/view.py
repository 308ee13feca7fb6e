"""Stacks as they are shown: by function, and below root frames such as `[idle]`."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from agent.profile import column_ops, roles, tree_ops
from agent.profile.model import Context, Profile, Samples
from agent.profile.numbering import Numbering
from agent.profile.roles import MARKER
from agent.recording.code import XEN, Function, Line, Location
from agent.recording.tree import Column, Tree
from symbolize.ocaml.roles import is_glue, is_lwt_resolution, is_stdlib
from symbolize.unwind.end import End

IDLE = "[idle]"
NO_STACK = "[no stack]"
TRUNCATED = "[truncated: "


class Frame(NamedTuple):
    name: str
    """What is shown. In a view with lines, it includes the line."""
    function: str = ""
    module: str = ""
    file: str = ""
    line: int = 0
    kind: str = MARKER
    """One of `roles.kind_of`."""


LWT_RESOLUTION = Frame("[Lwt resolution]", "[Lwt resolution]", kind="lwt")


@dataclass
class View:
    profile: Profile
    frames: list[Frame]
    tree: Tree
    """Its keys are indexes into `frames`."""
    samples: Samples
    """Their stacks are nodes of `tree`, and none is empty."""

    def stack(self, stack: int) -> list[int]:
        """Indexes into `frames`, root first."""
        return self.tree.path(stack)[::-1]

    def own_totals(self, event: int) -> list[Column]:
        """The number and the weight of this event's samples that end at each node."""
        samples = samples_where(self.profile, self.samples, lambda context: context.event == event)
        return self.profile.totals(samples, samples.stacks, self.tree.size)

    def events(self) -> list[int]:
        """Those that have samples, or else the first."""
        contexts = self.profile.contexts
        return sorted({contexts[index].event for index in set(self.samples.contexts)}) or [0]


def build_view(
    profile: Profile,
    idle: bool = False,
    lines: bool = False,
    raw_frames: bool = False,
    charge_callers: bool = False,
    fold_lwt: bool = True,
) -> View:
    """`raw_frames` keeps the runtime's glue, and Lwt's frames whatever `fold_lwt` says."""
    frames = Numbering[Frame]({LWT_RESOLUTION: 0})
    rules, offsets, replacements = array("I"), array("I", [0]), array("I")
    known: dict[object, tuple[int, list[int]]] = {}
    fold_lwt &= not raw_frames
    sources = _sources(profile.locations)
    first_seen: dict[Frame, Frame] = {}
    for location in profile.locations:
        key = location if lines or not location.function else (location.function, location.module)
        if key not in known:
            found = frames_of(location, lines, fold_lwt, sources.get(location.function))
            if not lines:
                # In merged builds, a function that has moved within its file is still one.
                found = [first_seen.setdefault(frame._replace(line=0), frame) for frame in found]
            known[key] = _rule(found[0], raw_frames, charge_callers), [frames[f] for f in found]
        rules.append(known[key][0])
        replacements.extend(known[key][1])
        offsets.append(len(replacements))
    samples = shown_samples(profile, idle)
    tree = Tree()
    roots = _add_roots(profile, samples, tree, frames)
    stacks = tree_ops.project(
        profile.stacks, tree, samples.stacks, roots, rules, offsets, replacements, 0
    )
    return View(profile, list(frames), tree, samples._replace(stacks=stacks))


def _rule(frame: Frame, raw_frames: bool, charge_callers: bool) -> int:
    if is_glue(frame.function) and not raw_frames:
        return tree_ops.GLUE
    if not charge_callers or frame.kind == MARKER:
        return tree_ops.KEPT
    is_own = frame.kind == "ocaml" and not is_stdlib(frame.function)
    return tree_ops.OWNER if is_own else tree_ops.CHARGED


def samples_where(profile: Profile, samples: Samples, wanted: Callable[[Context], bool]) -> Samples:
    flags = array("I", map(wanted, profile.contexts))
    return samples if all(flags) else subset(samples, column_ops.where(samples.contexts, flags))


def shown_samples(profile: Profile, idle: bool) -> Samples:
    """The busy ones, and with `idle` all."""
    return samples_where(profile, profile.samples, lambda context: idle or not context.idle)


def subset(samples: Samples, indexes: Column) -> Samples:
    return Samples(*(column_ops.take(column, indexes) for column in samples))


def root_names(idle: bool, end: int, outermost: Location | None) -> list[str]:
    """The frames that go above a sample's own, root first."""
    names = [IDLE] if idle else []
    if outermost is None:
        return names or [NO_STACK]
    if outermost.in_xen:
        return [*names, XEN]
    if end == End.ROOT:
        return names
    if end == End.LEAF_ONLY:
        return [*names, NO_STACK]
    reason = End(end).reason if end in list(End) else f"reason {end}"
    return [*names, f"{TRUNCATED}{reason}]"]


def root_frame(name: str) -> Frame:
    return Frame(name, name, kind="xen" if name == XEN else MARKER)


def _add_roots(profile: Profile, samples: Samples, tree: Tree, frames: Numbering[Frame]) -> Column:
    """The node of `tree` below which each sample's stack goes."""
    # Of its stack, a sample's roots depend only on whether it is empty, the guest's or Xen's.
    examples = {2 if location.in_xen else 1: location for location in profile.locations}
    owners = array("I", [2 if location.in_xen else 1 for location in profile.locations])
    owner_of_stack = column_ops.inherit(profile.stacks, owners, from_root=True)
    stack_kinds = column_ops.take(owner_of_stack, samples.stacks)
    cases = Tree()
    case_of_sample = column_ops.number_pairs(cases, samples.contexts, stack_kinds)
    roots, several_targets = array("I", [0]), len(profile.names) > 1
    for case in cases.keys[1 : cases.size]:
        context = profile.contexts[case >> 32]
        names = root_names(context.idle, context.end, examples.get(case & 3))
        if several_targets:
            thread = profile.threads[context.thread]
            names.insert(0, f"[{thread.kind} {thread.name}]")
        node = 0
        for name in names:
            node = tree.child(node, frames[root_frame(name)])
        roots.append(node)
    return column_ops.take(roots, case_of_sample)


def _sources(locations: list[Location]) -> dict[Function | None, Line]:
    """For each function whose symbol gave no file, the first of its lines that was sampled."""
    found = [(p.function, p.lines[-1]) for p in locations if p.lines and p.function]
    found = [(function, line) for function, line in found if not function.file and line.line]
    return dict(sorted(found, key=lambda pair: -pair[1].line))


def frames_of(
    location: Location, lines: bool, fold_lwt: bool, source: Line | None = None
) -> list[Frame]:
    """Outermost first."""
    name, function = location.name, location.function
    if fold_lwt and is_lwt_resolution(name):
        return [LWT_RESOLUTION]
    module, kind = location.module.name if location.module else "", roles.kind_of(location)
    if not (lines and location.lines):
        place = source or function
        file, line = (place.file, place.line) if place else ("", 0)
        return [Frame(name, name, module, file, line, kind)]
    frames = []
    for depth, (inlined, file, line) in enumerate(reversed(location.lines)):
        shown = inlined if inlined and (depth or not function) else name
        details = [f"{PurePath(file).name}:{line}"] if file else []
        if depth:
            details.append("inlined")
        label = f"{shown} ({', '.join(details)})" if details else shown
        frames.append(Frame(label, shown, module, file, line, kind))
    return frames
