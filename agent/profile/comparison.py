"""Compares two profiles, which may be of different builds."""

from array import array
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

from agent.base.errors import AgentError
from agent.profile import column_ops, tree_ops
from agent.profile.figures import measure, share
from agent.profile.model import Profile
from agent.profile.pairing import with_common_names
from agent.profile.roles import MARKER
from agent.profile.significance import Delta, Sampling, SignificanceTest
from agent.profile.tables import Entry, Table, merged
from agent.profile.unsampled import scaled_to_count, unsampled_share
from agent.profile.view import LWT_RESOLUTION, Frame, View, build_view, samples_where
from agent.recording.facts import CPU_TIME, SNAPSHOT_EVENTS
from agent.recording.tree import Tree, zeros

FALSE_POSITIVE_RATE = 0.01
"""The chance that two runs of the same work show any change as significant."""


class Change(NamedTuple):
    frame: Frame
    self: Delta
    total: Delta
    only_share: bool
    """Whether its share moved because the rest did, while its own amount stayed within noise."""

    @property
    def growth(self) -> float:
        """The larger of its significant increases."""
        return max(delta.change if delta.significant else 0.0 for delta in (self.self, self.total))

    @property
    def lead(self) -> Delta:
        """The figure by which it is ranked."""
        return self.total if self.total.significant and not self.self.significant else self.self


@dataclass
class Comparison:
    before: Profile
    after: Profile
    """Both have only the samples of `event`, and call the same function by the same name."""
    event: str
    absolute: bool
    idle: bool
    charge_callers: bool
    by: str
    wholes: tuple[int, int]
    """CPU time is as the host counted it, here and in all other amounts."""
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
        """Before and after, on one tree and with one list of frames.

        Recursion is folded, since a change that is spread over many depths shows at none of them.
        """
        views = _on_one_tree(
            [
                build_view(scaled_to_count(side), self.idle, False, raw_frames, self.charge_callers)
                for side in (self.before, self.after)
            ]
        )
        return views if raw_frames else _without_recursion(views)

    @property
    def legend(self) -> str:
        whole = "the whole before" if self.absolute else "each side's whole"
        return f"{measure(self.event, self.idle)} as a percentage of {whole}"

    def amounts(self, delta: Delta) -> tuple[int, int]:
        """The weights behind its two fractions."""
        return round(delta.before * self.test.before.whole), round(
            delta.after * self.test.after.whole
        )

    def regressions(self, limit: float) -> list[Change]:
        """The functions that grew significantly by over this share of the whole, largest first."""
        found = [c for c in self.changes if c.growth > limit and c.frame.kind != MARKER]
        return sorted(found, key=lambda change: (-change.self.change, -change.growth))


def compare(
    before: Profile,
    after: Profile,
    absolute: bool = False,
    idle: bool = False,
    raw_frames: bool = False,
    charge_callers: bool = False,
    by: str = "function",
) -> Comparison:
    event = _common_event(before, after)
    absolute |= event in SNAPSHOT_EVENTS
    before, after = (_of_event(profile, event) for profile in with_common_names(before, after))
    old, new = (
        _Side(
            build_view(scaled_to_count(p), idle, False, raw_frames, charge_callers, fold_lwt=False),
            event,
            by,
            unsampled_share(p) if event == CPU_TIME else 0,
        )
        for p in (before, after)
    )
    frames = list(new.entries | old.entries)
    threshold = NormalDist().inv_cdf(1 - FALSE_POSITIVE_RATE / (4 * len(frames)))

    def test(was: Sampling, now: Sampling, absolute: bool) -> SignificanceTest:
        return SignificanceTest(was, now._replace(whole=was.whole) if absolute else now, threshold)

    def deltas(frame: Frame, absolute: bool) -> list[Delta]:
        sides = ((old.read(frame, f), new.read(frame, f)) for f in ("self_weight", "total_weight"))
        return [test(a, b, absolute).delta(was, now) for (was, a), (now, b) in sides]

    def change(frame: Frame) -> Change:
        own, total = deltas(frame, absolute)
        moved = own.significant or total.significant
        only_share = moved and not absolute and _stayed(own, total, *deltas(frame, True))
        return Change(frame, own, total, only_share)

    changes = sorted(map(change, frames), key=_rank)
    wholes = old.sampling.total, new.sampling.total
    overall = test(old.sampling, new.sampling, absolute)
    return Comparison(
        before, after, event, absolute, idle, charge_callers, by, wholes, overall, changes
    )


def _stayed(own: Delta, total: Delta, own_amount: Delta, total_amount: Delta) -> bool:
    """An amount that is only too noisy to judge is not called the same."""
    return all(
        not amount.significant and abs(amount.change) < abs(part.change) / 2
        for part, amount in ((own, own_amount), (total, total_amount))
        if part.significant
    )


class _Side:
    """One profile's weights by name, and how heavy the samples behind each are."""

    def __init__(self, view: View, event: str, by: str, unsampled: float) -> None:
        heaviest = max(view.samples.weights)
        squared = view.samples._replace(weights=column_ops.squares(view.samples.weights, heaviest))
        self._heaviest = 0 if event in SNAPSHOT_EVENTS else heaviest
        index = view.profile.events.index(event)
        tables = Table.of_view(view, index), Table.of_view(replace(view, samples=squared), index)
        self.entries, self._squares = (_by_name(table, by) for table in tables)
        whole = tables[0].weight
        self.sampling = Sampling(whole, whole, self._heaviest * tables[1].weight / whole, unsampled)

    def read(self, frame: Frame, figure: str) -> tuple[int, Sampling]:
        """A weight, and how it was sampled: some functions are seen only in heavy samples."""
        weight, squares = (getattr(t.get(frame), figure, 0) for t in (self.entries, self._squares))
        typical = max(self.sampling.sample_weight, self._heaviest * share(squares, weight))
        return weight, self.sampling._replace(sample_weight=typical)


def _by_name(table: Table, by: str) -> dict[Frame, Entry]:
    entries = table.entries("name" if by == "function" else by)
    named = (each._replace(frame=Frame(each.frame.name, kind=each.frame.kind)) for each in entries)
    return {entry.frame: entry for entry in merged(named)}


def _rank(change: Change) -> tuple[object, ...]:
    own, total = change.self, change.total
    sizes = -abs(change.lead.change), -abs(own.change + total.change - change.lead.change)
    return not own.significant, not total.significant, *sizes, change.frame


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


def _on_one_tree(views: list[View]) -> list[View]:
    frames = {LWT_RESOLUTION.name: LWT_RESOLUTION}
    frames |= {frame.name: frame for view in views for frame in view.frames}
    numbers, tree = {name: index for index, name in enumerate(frames)}, Tree()
    shared = []
    for view in views:
        stacks = tree_ops.project(
            view.tree,
            tree,
            view.samples.stacks,
            zeros("I", len(view.samples.stacks)),
            zeros("I", len(view.frames)),
            array("I", range(len(view.frames) + 1)),
            array("I", [numbers[frame.name] for frame in view.frames]),
            0,
        )
        samples = view.samples._replace(stacks=stacks)
        shared.append(View(view.profile, list(frames.values()), tree, samples))
    return shared


def _without_recursion(views: list[View]) -> list[View]:
    tree = Tree()
    copies = tree_ops.fold_recursion(views[0].tree, tree)
    stacks = (column_ops.take(copies, view.samples.stacks) for view in views)
    return [
        replace(view, tree=tree, samples=view.samples._replace(stacks=folded))
        for view, folded in zip(views, stacks, strict=True)
    ]
