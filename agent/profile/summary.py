"""What every report says about the run itself, and how far its profile can be trusted."""

from array import array
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from agent.base.text import printable
from agent.profile import column_ops
from agent.profile.figures import counted, date, length_of_time, measure, percent, share
from agent.profile.model import Profile
from agent.profile.roles import Activity, activity_of
from agent.profile.view import samples_where
from agent.recording.facts import CPU_TIME, SNAPSHOT_EVENTS
from symbolize.unwind.end import End

SIMULATED = "simulated: no real guest was measured"

_ACTIVITY_NAMES = {
    Activity.PROGRAM: "program",
    Activity.MINOR_GC: "minor GC",
    Activity.MAJOR_GC: "major GC",
    Activity.LWT: "Lwt",
    Activity.HYPERCALL: "hypercalls",
}
_MAX_NOTES = 12
_MAX_TITLE_NAMES = 4


@dataclass
class Totals:
    """Idle samples count only towards the two idle figures. Times are in nanoseconds."""

    samples: int = 0
    complete: int = 0
    stackless: int = 0
    sampled_time: int = 0
    idle_samples: int = 0
    idle_time: int = 0


class CounterFigure(NamedTuple):
    subject: str
    name: str
    unit: str
    label: str
    """How the value is known, such as measured or estimated."""
    value: int | float


def totals(profile: Profile) -> Totals:
    result = Totals()
    for context, count, weight in profile.by_context():
        time = weight if profile.events[context.event] == CPU_TIME else 0
        if context.idle:
            result.idle_samples += count
            result.idle_time += time
        else:
            result.samples += count
            result.sampled_time += time
            if context.end == End.ROOT:
                result.complete += count
            elif context.end == End.LEAF_ONLY:
                result.stackless += count
    return result


def idle_share(profile: Profile) -> float:
    """Of the time that the vCPUs were running or idle. Waiting for a CPU is neither."""
    whole = profile.unfiltered or profile
    sums = totals(whole)
    return share(sums.idle_time, sums.idle_time + sums.sampled_time + whole.tally.unsampled_time)


def sampling_line(profile: Profile) -> str:
    """How well the run was sampled, and what that cost the target."""
    whole = profile.unfiltered or profile
    sums, tally = totals(whole), whole.tally
    parts = [counted(sums.samples, "sample")]
    if sums.idle_samples:
        parts[0] += f" and {sums.idle_samples:,} idle"
    if tally.ticks or tally.missed_ticks:
        parts[0] += f" at {tally.rate:.{0 if tally.rate >= 10 else 1}f} Hz"
        parts.append(f"{counted(tally.missed_ticks, 'tick')} missed")
    if CPU_TIME in whole.events:
        parts.append(f"{percent(idle_share(whole))} idle")
    if walked := sums.samples - sums.stackless:
        parts.append(f"{percent(sums.complete / walked)} of stacks complete")
    if sums.stackless:
        parts.append(f"{sums.stackless:,} with no stack" if walked else "none with a stack")
    if tally.pauses:
        p99, longest = (length_of_time(tally.pause_percentile(p)) for p in (99, 100))
        parts.append(f"paused {percent(tally.paused_share)} (p99 {p99}, longest {longest})")
    else:
        parts.append("never paused")
    line = ", ".join(parts)
    return f"simulated: {line}" if whole.simulated else line


def split(profile: Profile, event: int) -> dict[str, int | None]:
    """The weight of each activity, idle left out. None is an activity that cannot be seen."""
    by_location = array("I", map(activity_of, profile.locations))
    samples = samples_where(profile, profile.samples, lambda c: c.event == event and not c.idle)
    activities = column_ops.take(column_ops.inherit(profile.stacks, by_location), samples.stacks)
    weights = column_ops.sum_by(activities, samples.weights, len(Activity))
    weights[Activity.PROGRAM] += weights[Activity.AS_CALLER]
    found: dict[str, int | None] = {name: weights[a] for a, name in _ACTIVITY_NAMES.items()}
    functions = {place.function for place in profile.locations if not place.in_xen}
    named = [function for function in functions if function and function.language]
    if any(function.language == "ocaml" and not function.symbol for function in named):
        # A stripped image still shows the way into the collector, but nothing inside it.
        collecting = weights[Activity.MINOR_GC] + weights[Activity.MAJOR_GC]
        found = {"program": found["program"], "GC": collecting} | found
        return found | {
            "minor GC": None,
            "major GC": None,
            "hypercalls": found["hypercalls"] or None,
        }
    if functions and not any(function and function.symbol for function in functions):
        return {name: weight or None for name, weight in found.items()}
    return found


def split_line(profile: Profile, event: int) -> str:
    weights = split(profile, event)
    whole = sum(weight or 0 for weight in weights.values())
    known = [f"{name} {percent(share(w, whole))}" for name, w in weights.items() if w is not None]
    line = f"{', '.join(known) or 'none'} of {measure(profile.events[event])}"
    if unknown := [name for name, weight in weights.items() if weight is None]:
        line += f" (without symbols, {', '.join(unknown)} cannot be told apart)"
    if profile.events[event] == CPU_TIME:
        line += f"; idle {percent(idle_share(profile))} of the run"
    return line


def counters(profile: Profile) -> list[CounterFigure]:
    """The rows of all "counters" facts, added up. Malformed rows are left out."""
    sums: Counter[tuple[str, ...]] = Counter()
    for table in profile.facts("counters"):
        for row in table if isinstance(table, list) else ():
            value = row.get("value") if isinstance(row, dict) else None
            if isinstance(value, int | float) and abs(value) < 2**80:
                key = tuple(str(row.get(name, "")) for name in CounterFigure._fields[:-1])
                sums[key] += value  # type: ignore[assignment]
    return [CounterFigure._make((*key, value)) for key, value in sums.items()]


def counter_rows(profile: Profile) -> list[list[str]]:
    """Subject, name, value and label, ready to show."""
    rows = []
    for subject, name, unit, label, value in counters(profile):
        shown = length_of_time(value) if unit == "ns" else f"{round(value, 3):,} {unit}".strip()
        rows.append([printable(text) for text in (subject, name, shown, label)])
    return rows


def title(profile: Profile) -> str:
    names = profile.names
    shown = printable(", ".join(names[:_MAX_TITLE_NAMES]))
    if len(names) > _MAX_TITLE_NAMES:
        shown += f" and {len(names) - _MAX_TITLE_NAMES} more"
    return f"{shown} (simulated)" if profile.simulated else shown


def describe(profile: Profile) -> list[tuple[str, str]]:
    """The run's facts as labelled sentences, safe to print."""
    whole = profile.unfiltered or profile
    facts = [("Target", _target(profile))]
    if profile.is_snapshot:
        facts.append(("Snapshot", _snapshot(profile)))
    else:
        facts += [("Run", _run(profile)), ("Sampling", sampling_line(profile))]
    if CPU_TIME in whole.events:
        facts.append(("CPU time", _cpu_time(whole)))
    if profile.applied_filters:
        text = ", ".join(profile.applied_filters)
        if whole is not profile and not profile.is_snapshot:
            kept, recorded = totals(profile).samples, totals(whole).samples
            text += f"; kept {kept:,} of {counted(recorded, 'sample')}"
        facts.append(("Filters", text))
    busy = {context.event for context, _, _ in profile.by_context() if not context.idle}
    sampled = (event for event in sorted(busy) if profile.events[event] not in SNAPSHOT_EVENTS)
    facts += [("Split", split_line(profile, event)) for event in sampled]
    notes = profile.notes
    facts += [("Note", note) for note in notes[:_MAX_NOTES]]
    if len(notes) > _MAX_NOTES:
        facts.append(("Note", f"and {len(notes) - _MAX_NOTES:,} more, which `json` lists"))
    return [(label, printable(text)) for label, text in facts]


def _target(profile: Profile) -> str:
    header, targets = profile.header, {(run.header.name, run.header.id) for run in profile.runs}
    if len(targets) > 1:
        text = f"{len(targets)} targets: {', '.join(profile.names)}"
    else:
        text = f"{header.kind} {header.id}, {header.name}"
        if header.kind == "domain":
            text += f", {counted(header.vcpus, 'vCPU')}"
    if hosts := sorted({run.header.host for run in profile.runs} - {""}):
        text += f", on {', '.join(hosts)}"
    if header.xen_version:
        text += f" (Xen {header.xen_version})"
    return f"{text}; {SIMULATED}" if profile.simulated else text


def _run(profile: Profile) -> str:
    text = f"{length_of_time(profile.tally.duration)} from {date(profile.started)}"
    return f"{text}, in {len(profile.runs):,} recordings" if len(profile.runs) > 1 else text


def _snapshot(profile: Profile) -> str:
    text = f"taken at {date(profile.started)}"
    if len(profile.runs) > 1:
        text = f"the sum of {len(profile.runs):,}, the first {text}"
    if paused := profile.tally.paused_time:
        text += f"; the target was paused for {length_of_time(paused)}"
    return text


def _cpu_time(profile: Profile) -> str:
    tally = profile.tally
    sampled, unsampled, counted_by_host = map(
        length_of_time, (totals(profile).sampled_time, tally.unsampled_time, tally.cpu_time)
    )
    host = "Xen" if profile.header.kind == "domain" else "Linux"
    line = f"{sampled} sampled and {unsampled} unsampled; {host} counted {counted_by_host}"
    has_event_runs = any(CPU_TIME not in run.header.events for run in profile.runs)
    return f"{line}, the rest of it in recordings of events" if has_event_runs else line
