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
from agent.profile.view import Frame, View, build_view, samples_where
from agent.recording.facts import CPU_TIME, SNAPSHOT_EVENTS
from agent.recording.tree import Tree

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
    sides: tuple["_Side", "_Side"]

    @property
    def simulated(self) -> bool:
        return self.before.simulated or self.after.simulated

    @property
    def exact(self) -> bool:
        """Snapshots have no sampling noise, and are always compared absolutely."""
        return self.event in SNAPSHOT_EVENTS

    def views(self, raw_frames: bool) -> list[View]:
        """Before and after, on one tree and with one list of frames."""
        sides = self.before, self.after
        return _on_one_tree([_view(p, self.idle, raw_frames, self.charge_callers) for p in sides])

    def on_scale(self, absolute: bool) -> "Comparison":
        """The same two sides, compared by their amounts or by their shares."""
        if absolute == self.absolute or self.exact:
            return self
        test, changes = _judge(*self.sides, absolute)
        return replace(self, absolute=absolute, test=test, changes=changes)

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
            _view(p, idle, raw_frames, charge_callers),
            event,
            by,
            unsampled_share(p) if event == CPU_TIME else 0,
        )
        for p in (before, after)
    )
    wholes = old.sampling.total, new.sampling.total
    test, changes = _judge(old, new, absolute)
    return Comparison(
        before, after, event, absolute, idle, charge_callers, by, wholes, test, changes, (old, new)
    )


def _view(profile: Profile, idle: bool, raw_frames: bool, charge_callers: bool) -> View:
    scaled = scaled_to_count(profile)
    return build_view(scaled, idle, False, raw_frames, charge_callers, fold_lwt=False)


def _judge(old: "_Side", new: "_Side", absolute: bool) -> tuple[SignificanceTest, list[Change]]:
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
        if absolute or not moved:
            return Change(frame, own, total, False)
        pairs = zip((own, total), deltas(frame, True), strict=True)
        return Change(frame, own, total, all(stayed(*p) for p in pairs if p[0].significant))

    return test(old.sampling, new.sampling, absolute), sorted(map(change, frames), key=_rank)


def stayed(part: Delta, amount: Delta) -> bool:
    """Whether an amount is the same although its share is not. One too noisy to judge is not."""
    return not amount.significant and abs(amount.change) < abs(part.change) / 2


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
    frames = {frame.name: frame for view in views for frame in view.frames}
    numbers, tree = {name: index for index, name in enumerate(frames)}, Tree()
    shared = []
    for view in views:
        keys = array("I", [numbers[frame.name] for frame in view.frames])
        stacks = tree_ops.rekey(view.tree, tree, view.samples.stacks, keys)
        samples = view.samples._replace(stacks=stacks)
        shared.append(View(view.profile, list(frames.values()), tree, samples))
    return shared
