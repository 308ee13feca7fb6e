"""Compares two profiles, which may be of different builds."""

from array import array
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

from agent.base.errors import AgentError
from agent.profile import column_ops
from agent.profile.figures import measure, share
from agent.profile.model import Profile
from agent.profile.roles import MARKER, UNNAMED_CODE
from agent.profile.significance import Delta, SignificanceTest
from agent.profile.tables import Table
from agent.profile.view import LWT_RESOLUTION, Frame, View, build_view, samples_where
from agent.recording.code import Location
from agent.recording.facts import SNAPSHOT_EVENTS
from agent.recording.tree import Tree, zeros

FALSE_POSITIVE_RATE = 0.01
"""The chance that two runs of the same work show any change as significant."""


class Change(NamedTuple):
    frame: Frame
    self: Delta
    total: Delta

    @property
    def growth(self) -> float:
        """The larger of its significant increases."""
        return max(delta.change if delta.significant else 0.0 for delta in (self.self, self.total))


@dataclass
class Comparison:
    before: Profile
    after: Profile
    """Both have only the samples of `event`, and call the same function by the same name."""
    event: str
    absolute: bool
    idle: bool
    wholes: tuple[int, int]
    test: SignificanceTest
    changes: list[Change]
    """Significant ones first, then by size."""

    @property
    def simulated(self) -> bool:
        return self.before.simulated or self.after.simulated

    @property
    def exact(self) -> bool:
        """Snapshots have no sampling noise, and are always compared absolutely."""
        return self.event in SNAPSHOT_EVENTS

    def views(self, raw_frames: bool) -> list[View]:
        """Before and after, on one tree and with one list of frames."""
        sides = (self.before, self.after)
        return _on_one_tree([build_view(side, self.idle, raw_frames=raw_frames) for side in sides])

    @property
    def legend(self) -> str:
        whole = "the whole before" if self.absolute else "each side's whole"
        return f"{measure(self.event, self.idle)} as a percentage of {whole}"

    def regressions(self, limit: float) -> list[Change]:
        """The functions that grew significantly by over this share of the whole, largest first."""
        found = [c for c in self.changes if c.growth > limit and c.frame.kind != MARKER]
        return sorted(found, key=lambda change: (-change.self.change, -change.growth))


def compare(
    before: Profile, after: Profile, absolute: bool = False, idle: bool = False
) -> Comparison:
    event = _common_event(before, after)
    absolute |= event in SNAPSHOT_EVENTS
    before, after = (_of_event(profile, event) for profile in _with_common_names(before, after))
    old, new = (_Side(build_view(p, idle, raw_frames=True), event) for p in (before, after))
    frames = list(new.entries | old.entries)
    threshold = NormalDist().inv_cdf(1 - FALSE_POSITIVE_RATE / (4 * len(frames)))
    whole_after = old.whole if absolute else new.whole
    test = SignificanceTest(old.whole, whole_after, old.sample_weight, new.sample_weight, threshold)

    def delta(frame: Frame, figure: str) -> Delta:
        (was, old_sample), (now, new_sample) = old.read(frame, figure), new.read(frame, figure)
        own_test = test._replace(sample_weight_before=old_sample, sample_weight_after=new_sample)
        return own_test.delta(was, now)

    changes = [Change(f, delta(f, "self_weight"), delta(f, "total_weight")) for f in frames]
    changes.sort(
        key=lambda c: (not c.self.significant, not c.total.significant, *_sizes(c), c.frame)
    )
    wholes = old.whole, new.whole
    return Comparison(before, after, event, absolute, idle, wholes, test, changes)


class _Side:
    """One profile's weights by function, and how heavy the samples behind each are."""

    def __init__(self, view: View, event: str) -> None:
        heaviest = max(view.samples.weights)
        squared = view.samples._replace(weights=column_ops.squares(view.samples.weights, heaviest))
        self._heaviest = 0 if event in SNAPSHOT_EVENTS else heaviest
        index = view.profile.events.index(event)
        tables = Table.of_view(view, index), Table.of_view(replace(view, samples=squared), index)
        self.entries, self._squares = ({e.frame: e for e in t.entries("name")} for t in tables)
        self.whole = tables[0].weight
        self.sample_weight = self._heaviest * tables[1].weight / self.whole

    def read(self, frame: Frame, figure: str) -> tuple[int, float]:
        """A weight and that of its typical sample: some functions are seen only in heavy ones."""
        weight, squares = (getattr(t.get(frame), figure, 0) for t in (self.entries, self._squares))
        return weight, max(self.sample_weight, self._heaviest * share(squares, weight))


def _sizes(change: Change) -> tuple[float, float]:
    deltas = (change.self, change.total)
    first, second = (
        deltas[::-1] if change.total.significant and not change.self.significant else deltas
    )
    return -abs(first.change), -abs(second.change)


def _common_event(before: Profile, after: Profile) -> str:
    sampled = []
    for side, profile in (("first", before), ("second", after)):
        busy = {c.event for c, _, weight in profile.by_context() if weight and not c.idle}
        if not busy:
            raise AgentError(f"the {side} profile has no busy samples to compare")
        sampled.append([profile.events[event] for event in sorted(busy)])
    if common := [event for event in sampled[0] if event in sampled[1]]:
        return common[0]
    raise AgentError(
        f"the profiles share no event: one has {', '.join(sampled[0])}, "
        f"and the other {', '.join(sampled[1])}"
    )


def _of_event(profile: Profile, event: str) -> Profile:
    samples = samples_where(profile, profile.samples, lambda c: profile.events[c.event] == event)
    return replace(profile, samples=samples)


def _with_common_names(*profiles: Profile) -> list[Profile]:
    """A name may hold a line or a compiler's stamp, so functions are paired by their keys."""
    functions = [place.function for p in profiles for place in p.locations if place.function]
    names = {function.key or function.name: function.name for function in functions}
    builds = [{module.text_hash for module in profile.modules} for profile in profiles]

    def renamed(location: Location) -> Location:
        function = location.function
        if function and (function.symbol or function.language or function.name[:4] != "sub_"):
            function = function._replace(name=names[function.key or function.name])
        elif builds[0] != builds[1]:
            # An address means nothing in another build.
            function = UNNAMED_CODE
        return location._replace(function=function)

    return [replace(p, locations=list(map(renamed, p.locations))) for p in profiles]


def _on_one_tree(views: list[View]) -> list[View]:
    frames = {LWT_RESOLUTION.name: LWT_RESOLUTION}
    frames |= {frame.name: frame for view in views for frame in view.frames}
    numbers, tree = {name: index for index, name in enumerate(frames)}, Tree()
    shared = []
    for view in views:
        stacks = column_ops.project(
            view.tree,
            tree,
            view.samples.stacks,
            zeros("I", len(view.samples.stacks)),
            array("I", range(len(view.frames) + 1)),
            array("I", [numbers[frame.name] for frame in view.frames]),
            0,
        )
        samples = view.samples._replace(stacks=stacks)
        shared.append(View(view.profile, list(frames.values()), tree, samples))
    return shared
