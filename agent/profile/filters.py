"""Narrows a profile to a range of time, or to some targets, vCPUs, events or functions."""

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from fractions import Fraction

from agent.base.errors import AgentError
from agent.profile import column_ops
from agent.profile.await_stacks import with_stacks
from agent.profile.figures import date, length_of_time
from agent.profile.model import Interval, Profile, Run, Samples
from agent.profile.patterns import is_marker, matching
from agent.profile.time_range import TimeSpec, resolve_range
from agent.profile.view import samples_where, subset
from agent.recording.death import DEATH
from agent.recording.facts import CPU_TIME, Header
from agent.recording.payloads import TALLY_FIGURES


@dataclass(frozen=True)
class Filters:
    since: TimeSpec | None = None
    until: TimeSpec | None = None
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
        return _not_recorded("domain", self.domains, present)


def apply_filters(profile: Profile, filters: Filters) -> Profile:
    """A pattern selects by each kind of stack for itself."""
    filtered = _apply(profile, filters)
    if profile.alternate is None or filtered is profile:
        return filtered
    other = _apply(with_stacks(profile, not profile.awaited), filters)
    whole = filtered.unfiltered
    if whole and other.unfiltered:
        whole = replace(whole, alternate=other.unfiltered.samples)
    return replace(filtered, alternate=other.samples, unfiltered=whole)


def _apply(profile: Profile, filters: Filters) -> Profile:
    if filters.domains:
        profile = _by_domain(profile, filters)
    if filters.since or filters.until:
        span = profile.started, profile.started + profile.duration
        profile = _by_time(profile, *resolve_range(filters.since, filters.until, *span))
    whole = profile
    if filters.vcpus:
        profile = _by_vcpu(profile, filters.vcpus)
    if filters.events:
        profile = _by_event(profile, filters.events)
    if filters.focus:
        profile = _by_function(profile, filters.focus, keep=True)
    if filters.ignore:
        profile = _by_function(profile, filters.ignore, keep=False)
    return profile if profile is whole else replace(profile, unfiltered=whole)


def _filtered(profile: Profile, samples: Samples, description: str) -> Profile:
    return replace(
        profile, samples=samples, applied_filters=(*profile.applied_filters, description)
    )


def _not_recorded(what: str, wanted: Iterable[object], present: Iterable[object]) -> AgentError:
    asked, there = (", ".join(dict.fromkeys(map(str, values))) for values in (wanted, present))
    return AgentError(f"nothing was recorded of {what} {asked}. There is: {there or 'none'}")


def _by_domain(profile: Profile, filters: Filters) -> Profile:
    runs = [run for run in profile.runs if filters.wants(run.header.name, run.header.id)]
    if not runs:
        raise filters.no_such_domain(profile.names)
    wanted = [filters.wants(thread.name, thread.id) for thread in profile.threads]
    samples = samples_where(profile, profile.samples, lambda context: wanted[context.thread])
    return _filtered(replace(profile, runs=runs), samples, f"domain {', '.join(filters.domains)}")


def _by_vcpu(profile: Profile, vcpus: Sequence[int]) -> Profile:
    present = sorted({thread.number for thread in profile.threads})
    if missing := [vcpu for vcpu in vcpus if vcpu not in present]:
        raise _not_recorded("vCPU or thread", missing, present)
    samples = samples_where(
        profile, profile.samples, lambda c: profile.threads[c.thread].number in vcpus
    )
    labels = dict.fromkeys(thread.label for thread in profile.threads if thread.number in vcpus)
    return _filtered(profile, samples, " or ".join(labels))


def _by_event(profile: Profile, events: Sequence[str]) -> Profile:
    if missing := [event for event in events if event not in profile.events]:
        raise _not_recorded("event", missing, profile.events)
    samples = samples_where(profile, profile.samples, lambda c: profile.events[c.event] in events)
    return _filtered(profile, samples, f"event {' or '.join(events)}")


def _by_function(profile: Profile, patterns: Sequence[str], keep: bool) -> Profile:
    names = [location.name for location in profile.locations]
    for pattern in patterns:
        if is_marker(pattern) and not matching(pattern, names):
            raise AgentError(f"{pattern} is not a function, and only functions select stacks")
    matched = set().union(*(matching(pattern, names) for pattern in patterns))
    by_node = column_ops.inherit(profile.stacks, array("I", [name in matched for name in names]))
    indexes = column_ops.where(
        column_ops.take(by_node, profile.samples.stacks), array("I", [not keep, keep])
    )
    description = f"stacks {'with' if keep else 'without'} {' or '.join(patterns)}"
    return _filtered(profile, subset(profile.samples, indexes), description)


def _by_time(profile: Profile, start: int, end: int) -> Profile:
    first, last = (bisect_left(profile.samples.times, time) for time in (start, end))
    runs = [_clip_run(run, start, end, profile) for run in profile.runs]
    if any(run.intervals for run in runs):
        runs = [run for run in runs if run.intervals]
    elif first == last:
        raise AgentError(
            f"nothing was recorded in that range of time. The recording covers "
            f"{length_of_time(profile.duration)} from {date(profile.started)}"
        )
    samples = Samples(*(column[first:last] for column in profile.samples))
    clipped = replace(profile, runs=runs, samples=samples)
    description = f"{length_of_time(clipped.recorded_time)} from {date(clipped.started)}"
    return _filtered(clipped, samples, description)


def _clip_run(run: Run, start: int, end: int, profile: Profile) -> Run:
    touched = (each for each in run.intervals if each.start < end and each.end > start)
    inside = [_clip(each, start, end, profile, run.header) for each in touched]
    if inside == run.intervals:
        return run
    facts = run.facts
    if run.intervals and run.intervals[-1].end > end:
        facts = [(kind, value) for kind, value in facts if kind != DEATH]
    if any(kind == "counters" for kind, _ in facts):
        facts = [*facts, ("note", "Counters cover whole recordings, not only the range of time")]
    return replace(run, intervals=inside, facts=facts)


def _clip(interval: Interval, start: int, end: int, profile: Profile, header: Header) -> Interval:
    """A batch's ticks, pauses and sampled time go with its samples. The rest is spread evenly."""
    if start <= interval.start and interval.end <= end:
        return interval
    times, weights, contexts, _ = profile.samples
    rows, sampled = Counter[bool](), Counter[bool]()
    for row in range(bisect_left(times, interval.start), bisect_left(times, interval.end)):
        context = profile.contexts[contexts[row]]
        if profile.threads[context.thread][:2] == (header.name, header.id):
            kept = start <= times[row] < end
            rows[kept] += 1
            if not context.idle and profile.events[context.event] == CPU_TIME:
                sampled[kept] += weights[row]
    start, end = max(start, interval.start), min(end, interval.end)
    by_time = Fraction(end - start, interval.end - interval.start)
    by_rows = Fraction(rows[True], rows.total()) if rows else by_time
    figures = {
        name: round(figure * (by_rows if name in ("ticks", "paused_time") else by_time))
        for name, figure in zip(TALLY_FIGURES, interval.figures, strict=False)
    }
    if CPU_TIME in header.events:
        figures["cpu_time"] = min(sampled[True] + figures["unsampled_time"], 2**64 - 1)
    states = array("Q", [round(time * by_time) for time in interval.states])
    return interval._replace(start=start, figures=array("Q", figures.values()), states=states)
