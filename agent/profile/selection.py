"""Narrows a profile to a range of time, or to some targets, vCPUs, events or functions."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from agent.base.errors import AgentError
from agent.profile import loops
from agent.profile.figures import date, length_of_time
from agent.profile.model import Profile, Run, Samples, Stretch
from agent.profile.moments import Moment, resolve_range
from agent.profile.patterns import is_marker, matching
from agent.profile.view import having, subset


@dataclass(frozen=True)
class Selection:
    since: Moment | None = None
    until: Moment | None = None
    domains: Sequence[str] = ()
    """Names, ids or shell patterns."""
    vcpus: Sequence[int] = ()
    events: Sequence[str] = ()
    focus: Sequence[str] = ()
    """A sample stays if its stack has a function that matches one of these."""
    ignore: Sequence[str] = ()

    def wants(self, name: str, number: int) -> bool:
        """Whether the domain or process with this name and id is selected."""
        return not self.domains or any(
            wanted in (name, str(number)) or fnmatchcase(name, wanted) for wanted in self.domains
        )

    def no_such_domain(self, present: Iterable[str]) -> AgentError:
        return _absent("domain", self.domains, present)


def select(profile: Profile, selection: Selection) -> Profile:
    if selection.domains:
        profile = _of_domains(profile, selection)
    if selection.since or selection.until:
        span = profile.started, profile.started + profile.duration
        profile = _between(profile, *resolve_range(selection.since, selection.until, *span))
    whole = profile
    if selection.vcpus:
        profile = _of_vcpus(profile, selection.vcpus)
    if selection.events:
        profile = _of_events(profile, selection.events)
    if selection.focus:
        profile = _by_function(profile, selection.focus, keep=True)
    if selection.ignore:
        profile = _by_function(profile, selection.ignore, keep=False)
    return profile if profile is whole else replace(profile, unfiltered=whole)


def _narrowed(profile: Profile, samples: Samples, words: str) -> Profile:
    return replace(profile, samples=samples, filters=(*profile.filters, words))


def _absent(what: str, wanted: Iterable[object], present: Iterable[object]) -> AgentError:
    asked, there = (", ".join(dict.fromkeys(map(str, values))) for values in (wanted, present))
    return AgentError(f"nothing was recorded of {what} {asked}. There is: {there or 'none'}")


def _of_domains(profile: Profile, selection: Selection) -> Profile:
    runs = [run for run in profile.runs if selection.wants(run.header.name, run.header.id)]
    if not runs:
        raise selection.no_such_domain(profile.names)
    wanted = [selection.wants(thread.name, thread.id) for thread in profile.threads]
    samples = having(profile, profile.samples, lambda context: wanted[context.thread])
    return _narrowed(replace(profile, runs=runs), samples, f"domain {', '.join(selection.domains)}")


def _of_vcpus(profile: Profile, vcpus: Sequence[int]) -> Profile:
    present = sorted({thread.number for thread in profile.threads})
    if missing := [vcpu for vcpu in vcpus if vcpu not in present]:
        raise _absent("vCPU or thread", missing, present)
    samples = having(profile, profile.samples, lambda c: profile.threads[c.thread].number in vcpus)
    labels = dict.fromkeys(thread.label for thread in profile.threads if thread.number in vcpus)
    return _narrowed(profile, samples, " or ".join(labels))


def _of_events(profile: Profile, events: Sequence[str]) -> Profile:
    if missing := [event for event in events if event not in profile.events]:
        raise _absent("event", missing, profile.events)
    samples = having(profile, profile.samples, lambda c: profile.events[c.event] in events)
    return _narrowed(profile, samples, f"event {' or '.join(events)}")


def _by_function(profile: Profile, patterns: Sequence[str], keep: bool) -> Profile:
    names = [location.name for location in profile.locations]
    for pattern in patterns:
        if is_marker(pattern) and not matching(pattern, names):
            raise AgentError(f"{pattern} is not a function, and only functions select stacks")
    matched = set().union(*(matching(pattern, names) for pattern in patterns))
    by_node = loops.inherit(profile.stacks, array("I", [name in matched for name in names]))
    indexes = loops.where(loops.take(by_node, profile.samples.stacks), array("I", [not keep, keep]))
    words = f"stacks {'with' if keep else 'without'} {' or '.join(patterns)}"
    return _narrowed(profile, subset(profile.samples, indexes), words)


def _between(profile: Profile, start: int, end: int) -> Profile:
    first, last = (bisect_left(profile.samples.times, time) for time in (start, end))
    runs = [_clip_run(run, start, end) for run in profile.runs]
    if any(run.stretches for run in runs):
        runs = [run for run in runs if run.stretches]
    elif first == last:
        raise AgentError(
            f"nothing was recorded in that range of time. The recording covers "
            f"{length_of_time(profile.duration)} from {date(profile.started)}"
        )
    samples = Samples(*(column[first:last] for column in profile.samples))
    clipped = replace(profile, runs=runs, samples=samples)
    words = f"{length_of_time(clipped.duration)} from {date(clipped.started)}"
    return _narrowed(clipped, samples, words)


def _clip_run(run: Run, start: int, end: int) -> Run:
    inside = [_clip(s, start, end) for s in run.stretches if s.start < end and s.end > start]
    if inside == run.stretches:
        return run
    facts = run.facts
    if any(kind == "counters" for kind, _ in facts):
        facts = [*facts, ("note", "Counters cover whole recordings, not only the range of time")]
    return replace(run, stretches=inside, facts=facts)


def _clip(stretch: Stretch, start: int, end: int) -> Stretch:
    """A batch's tally is taken to be spread evenly over its time."""
    if start <= stretch.start and stretch.end <= end:
        return stretch
    start = max(start, stretch.start)
    inside, length = min(end, stretch.end) - start, stretch.end - stretch.start
    figures = array("Q", [(figure * inside + length // 2) // length for figure in stretch.figures])
    return stretch._replace(start=start, figures=figures)
