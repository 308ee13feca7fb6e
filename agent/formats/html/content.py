"""What the page knows of a profile. It is given as JSON, and model.js reads it."""

from typing import Any

from agent.base.text import printable
from agent.formats.html import timeline
from agent.formats.html.numbers import Numbers
from agent.formats.html.stacks import Side, describe_stacks
from agent.formats.options import Options
from agent.formats.palette import KINDS, with_kernel_apart
from agent.formats.titles import thread_names
from agent.formats.words import words_for
from agent.profile import summary
from agent.profile.await_stacks import with_stacks
from agent.profile.counters import counter_rows
from agent.profile.figures import measure, quantity
from agent.profile.model import Profile
from agent.recording.facts import BYTES, SNAPSHOT_EVENTS

# Every report has these, so a small window may hide them. The others are news.
_ROUTINE_FACTS = (
    *("Target", "Run", "Sampling", "CPU time", "Split", "Memory", "vCPU"),
    *("Snapshot", "Major heap", "Minor heap", "Outside"),
)


def of_profile(profile: Profile, options: Options, numbers: Numbers) -> dict[str, Any]:
    kinds = (False,) if profile.alternate is None else (False, True)
    profiles = (with_stacks(profile, awaited) for awaited in kinds)
    views = [with_kernel_apart(options.view(each, fold_lwt=False)) for each in profiles]
    axis = timeline.Axis(profile)
    sides = [Side(v, axis.slices_of(v.samples.times), v.samples.contexts) for v in views]
    events = sorted({event for view in views for event in view.events()})
    # The page has a switch for the kind of stack.
    facts = [fact for fact in summary.describe(profile, options.verbose) if fact[0] != "Stacks"]
    return {
        "title": summary.title(profile),
        "facts": [fact for fact in facts if fact[0].startswith(_ROUTINE_FACTS)],
        "news": [fact for fact in facts if not fact[0].startswith(_ROUTINE_FACTS)],
        "counters": counter_rows(profile),
        "events": [describe_event(profile.events[e], e, options.idle) for e in events],
        "threads": _threads(profile),
        "contexts": [context[:3] for context in profile.contexts],
        "timeline": None if profile.is_snapshot else timeline.describe(profile, axis),
        "kinds": KINDS,
        "unfolded": options.raw_frames,
        "awaited": profile.awaited,
        "stacks": [describe_stacks([side], options.idle, numbers) for side in sides],
    }


def describe_event(name: str, index: int, idle: bool) -> dict[str, Any]:
    return {
        "index": index,
        "name": printable(name),
        "measure": printable(measure(name, idle)),
        "quantity": quantity(name),
        "exact": name in SNAPSHOT_EVENTS,
        "isHeap": name == BYTES,
        "words": words_for(name)._asdict(),
    }


def _threads(profile: Profile) -> list[tuple[int, str]]:
    """The choices of the menu, of which the first is all."""
    names = thread_names(profile)
    sampled = {c.thread: profile.threads[c.thread] for c, _, _ in profile.by_context()}
    several_targets = len({(thread.name, thread.id) for thread in sampled.values()}) > 1
    labels = [(-1, "All vCPUs" if profile.header.kind == "domain" else "All threads")]
    for index, thread in sorted(sampled.items(), key=lambda pair: pair[1]):
        target = f"{thread.name} ({thread.id}), " if several_targets else ""
        own_name = f": {names[thread]}" if names[thread] != thread.name else ""
        labels.append((index, printable(target + thread.label + own_name)))
    return labels
