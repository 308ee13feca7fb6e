"""Compares two profiles, which may be of different builds."""

import math
import operator
from array import array
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

from agent.errors import AgentError
from agent.profile import kernels
from agent.profile.figures import measure, share
from agent.profile.model import Profile
from agent.profile.tables import Entry, Table
from agent.profile.view import LWT_RESOLUTION, MARKER, Frame, View, build_view, having
from agent.recording.code import Function, Location
from agent.recording.tree import Tree, zeros

FALSE_ALARMS = 0.01
"""The chance that two runs of the same work show any change as real."""

_UNNAMED = Function("[unnamed code]")


class Shift(NamedTuple):
    """Two fractions of the whole."""

    before: float
    after: float
    real: bool
    """Whether the difference exceeds sampling noise."""

    @property
    def change(self) -> float:
        return self.after - self.before


class Change(NamedTuple):
    frame: Frame
    self: Shift
    total: Shift

    @property
    def growth(self) -> float:
        """The larger of its real increases."""
        return max(shift.change * shift.real for shift in (self.self, self.total))


class Yardstick(NamedTuple):
    """Turns a weight on each side into a Shift. The page has the same sum, in model.js."""

    whole_before: int
    whole_after: int
    """In an absolute comparison, this is `whole_before` too."""
    grain_before: float
    """The typical weight of a sample: the sum of the squares over the sum."""
    grain_after: float
    threshold: float
    """How many standard deviations a real change exceeds."""

    def shift(self, weight_before: int, weight_after: int) -> Shift:
        before, after = weight_before / self.whole_before, weight_after / self.whole_after
        # Were nothing changed, both sides would be counts of rare events with this mean.
        grains = self.grain_before / self.whole_before, self.grain_after / self.whole_after
        mean = (before * grains[1] + after * grains[0]) / sum(grains)
        # A whole sample's slack keeps a handful of samples from passing for a change.
        noise = self.threshold * math.sqrt(mean * sum(grains)) + max(grains)
        return Shift(before, after, abs(after - before) > noise)


@dataclass
class Comparison:
    before: View
    after: View
    """The two views share their frames and their tree, and have one event each."""
    event: str
    absolute: bool
    yardstick: Yardstick
    changes: list[Change]
    """Real ones first, then by size."""

    @property
    def simulated(self) -> bool:
        return self.before.profile.simulated or self.after.profile.simulated

    @property
    def legend(self) -> str:
        whole = "the whole before" if self.absolute else "each side's whole"
        return f"{measure(self.event)} as a percentage of {whole}"

    def regressions(self, limit: float) -> list[Change]:
        """The functions whose real growth is over this fraction of the whole, largest first."""
        found = [c for c in self.changes if c.growth > limit and c.frame.kind != MARKER]
        return sorted(found, key=lambda change: (-change.self.change, -change.growth))


def compare(
    before: Profile,
    after: Profile,
    absolute: bool = False,
    idle: bool = False,
    raw_frames: bool = False,
) -> Comparison:
    event = _common_event(before, after)
    profiles = [_of_event(profile, event) for profile in _with_common_names(before, after)]
    views = _on_one_tree([build_view(profile, idle, raw_frames=True) for profile in profiles])
    tables = [Table(view, view.profile.events.index(event)) for view in views]
    old, new = ({entry.frame: entry for entry in table.entries()} for table in tables)
    frames = list(new | old)
    yardstick = Yardstick(
        tables[0].weight,
        tables[0 if absolute else 1].weight,
        _grain(views[0]),
        _grain(views[1]),
        NormalDist().inv_cdf(1 - FALSE_ALARMS / (4 * len(frames))),
    )
    changes = [_change(frame, old.get(frame), new.get(frame), yardstick) for frame in frames]
    changes.sort(key=lambda c: (not c.self.real, not c.total.real, *_sizes(c), c.frame))
    if not raw_frames:
        views = _on_one_tree([build_view(profile, idle) for profile in profiles])
    return Comparison(views[0], views[1], event, absolute, yardstick, changes)


def _sizes(change: Change) -> tuple[float, float]:
    shifts = (change.self, change.total)
    first, second = shifts[::-1] if change.total.real and not change.self.real else shifts
    return -abs(first.change), -abs(second.change)


def _change(frame: Frame, old: Entry | None, new: Entry | None, yardstick: Yardstick) -> Change:
    old, new = (entry or Entry(frame, 0, 0, 0, 0) for entry in (old, new))
    own = yardstick.shift(old.self_weight, new.self_weight)
    return Change(frame, own, yardstick.shift(old.total_weight, new.total_weight))


def _grain(view: View) -> float:
    weights = view.samples.weights
    return share(sum(map(operator.mul, weights, weights)), sum(weights))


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
    samples = having(profile, profile.samples, lambda c: profile.events[c.event] == event)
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
            function = _UNNAMED
        return location._replace(function=function)

    return [replace(p, locations=list(map(renamed, p.locations))) for p in profiles]


def _on_one_tree(views: list[View]) -> list[View]:
    frames = {LWT_RESOLUTION.name: LWT_RESOLUTION}
    frames |= {frame.name: frame for view in views for frame in view.frames}
    numbers, tree = {name: index for index, name in enumerate(frames)}, Tree()
    shared = []
    for view in views:
        stacks = kernels.project(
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
