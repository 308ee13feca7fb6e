"""Splits a view into the separate timelines that a viewer shows."""

from collections.abc import Iterator
from typing import NamedTuple

from agent.formats.titles import thread_names, track_title
from agent.profile.figures import unit_of
from agent.profile.model import Samples, Thread
from agent.profile.view import View


class Track(NamedTuple):
    """One event's samples on one vCPU or thread."""

    title: str
    thread: Thread
    unit: str
    """Of its weights, as `unit_of` gives it."""
    samples: Samples


def tracks(view: View) -> Iterator[Track]:
    """Those that have samples. With none at all, an empty one, since viewers insist on one."""
    profile = view.profile
    found = {(context.thread, context.event): Samples.empty() for context in profile.contexts}
    targets = [found[context.thread, context.event] for context in profile.contexts]
    for time, weight, context, stack in zip(*view.samples, strict=True):
        times, weights, contexts, stacks = targets[context]
        times.append(time)
        weights.append(weight)
        contexts.append(context)
        stacks.append(stack)
    used = {(profile.threads[t], event): each for (t, event), each in found.items() if each.times}
    header, names = profile.header, thread_names(profile)
    nothing = {(Thread(header.name, header.id, 0, header.kind), 0): Samples.empty()}
    for (thread, event), samples in sorted((used or nothing).items()):
        title = track_title(profile, names.get(thread, thread.name), thread, event)
        yield Track(title, thread, unit_of(profile.events[event]), samples)
