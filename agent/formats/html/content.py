"""The page's data: facts for JSON, and columns of numbers. model.js reads them."""

from typing import TYPE_CHECKING, Any

from agent.base.text import printable
from agent.formats.options import Options
from agent.formats.palette import KINDS, STRONGEST_CHANGE, change_colours
from agent.formats.titles import thread_names
from agent.profile import summary
from agent.profile.condense import cells
from agent.profile.counters import counter_rows
from agent.profile.figures import measure, quantity
from agent.profile.memory.series import all_series
from agent.profile.memory.words import FIGURE_NAMES
from agent.profile.model import Profile
from agent.profile.unsampled import unsampled_by_slice
from agent.profile.view import View
from agent.recording import columns
from agent.recording.facts import SNAPSHOT_EVENTS
from agent.recording.tree import Column

if TYPE_CHECKING:
    from agent.profile.comparison import Comparison

_MAX_SLICES = 300
_MAX_SERIES = 50
_SAMPLES_PER_SLICE = 20

Content = tuple[dict[str, Any], list[Column]]


def of_view(view: View, options: Options) -> Content:
    profile = view.profile
    step = _slice_length(profile)
    facts = {
        "title": summary.title(profile),
        "facts": summary.describe(profile, options.verbose),
        "counters": counter_rows(profile),
        "events": [_event(profile, event, options.idle) for event in view.events()],
        "threads": _thread_labels(profile),
        "contexts": [context[:2] for context in profile.contexts],
        "snapshot": profile.is_snapshot,
        "sliceLength": step,
        "slices": profile.duration // step + 1,
        "unsampled": unsampled_by_slice(profile, step),
        "memory": _memory_lines(profile),
        "filtered": profile.unfiltered is not None,
    }
    return facts | _frames(view), [*_tree(view), *_cells(view, step)]


def of_comparison(comparison: "Comparison", options: Options) -> Content:
    from agent.formats import diff
    from agent.profile.significance import significant_weights

    before, after = comparison.views(options.raw_frames)
    event = after.profile.events.index(comparison.event)
    own_weights = [
        v.own_totals(v.profile.events.index(comparison.event))[1] for v in (before, after)
    ]
    test = comparison.test
    facts = {
        "title": diff.title(comparison),
        "facts": diff.describe(comparison, options.verbose),
        "counters": [],
        "events": [_event(after.profile, event, comparison.idle)],
        "threads": [],
        "comparison": {
            "legend": printable(comparison.legend),
            "wholes": (test.before.whole, test.after.whole),
            "significant": significant_weights(test, after.tree, own_weights),
            "colours": change_colours(comparison.exact),
            "strongest": STRONGEST_CHANGE,
            "changes": [(printable(c.frame.name), c.self, c.total) for c in comparison.changes],
        },
    }
    sides = [c for view in (after, before) for c in _cells(view, view.profile.duration + 1)]
    return facts | _frames(after), [*_tree(after), *sides]


def _event(profile: Profile, event: int, idle: bool) -> dict[str, Any]:
    name = profile.events[event]
    return {
        "index": event,
        "name": printable(name),
        "measure": printable(measure(name, idle)),
        "quantity": quantity(name),
        "exact": name in SNAPSHOT_EVENTS,
    }


def _memory_lines(profile: Profile) -> list[dict[str, Any]]:
    lines = []
    for series in all_series(profile)[-_MAX_SERIES:]:
        whose = f"{printable(series.header.name)}: " if len(profile.names) > 1 else ""
        for figure, name in FIGURE_NAMES.items():
            points = [
                (series.times[index] - profile.started, value)
                for index in series.cuts(_MAX_SLICES)
                if (value := getattr(series.readings[index], figure)) is not None
            ]
            # A guest's size does not change.
            if len(points) > 1 and (figure, series.header.kind) != ("size", "domain"):
                lines.append({"whose": whose, "figure": name, "points": points})
    return lines


def _thread_labels(profile: Profile) -> list[tuple[int, str]]:
    names = thread_names(profile)
    sampled = {c.thread: profile.threads[c.thread] for c, _, _ in profile.by_context()}
    several_targets = len({(thread.name, thread.id) for thread in sampled.values()}) > 1
    labels = []
    for index, thread in sorted(sampled.items(), key=lambda pair: pair[1]):
        target = f"{thread.name} ({thread.id}), " if several_targets else ""
        own_name = f": {names[thread]}" if names[thread] != thread.name else ""
        labels.append((index, printable(target + thread.label + own_name)))
    return labels


def _frames(view: View) -> dict[str, Any]:
    frames = [
        (
            printable(frame.name),
            printable(frame.module),
            printable(frame.file),
            frame.line,
            frame.kind,
        )
        for frame in view.frames
    ]
    return {"frames": frames, "kinds": KINDS}


def _tree(view: View) -> list[Column]:
    return [columns.parent_distances(view.tree, 0), view.tree.keys[: view.tree.size]]


def _cells(view: View, step: int) -> list[Column]:
    return cells(view.samples, view.profile.counts(view.samples), view.profile.started, step)


def _slice_length(profile: Profile) -> int:
    """A round length of time, with enough samples in it that the timeline is not all noise."""
    if profile.resolution:
        return profile.resolution * (profile.duration // profile.resolution // _MAX_SLICES + 1)
    samples = len((profile.unfiltered or profile).samples.times)
    slices = min(max(samples // _SAMPLES_PER_SLICE, 10), _MAX_SLICES)
    round_lengths = (digit * 10**power for power in range(6, 20) for digit in (1, 2, 5))
    return next(length for length in round_lengths if length * slices >= profile.duration)
