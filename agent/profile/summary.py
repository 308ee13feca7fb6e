"""What every report says about the run itself, and how far its profile can be trusted."""

from dataclasses import dataclass

from agent.base.text import printable
from agent.profile.advice import unsampled_advice
from agent.profile.deaths import describe_deaths
from agent.profile.figures import counted, date, length_of_time, percent, share
from agent.profile.heap_sizes import heap_lines
from agent.profile.memory.words import describe_memory
from agent.profile.model import Profile
from agent.profile.split import split_line
from agent.profile.stalls import stall_lines
from agent.profile.states import state_lines
from agent.recording.facts import CPU_TIME, SNAPSHOT_EVENTS, Tally
from symbolize.unwind.end import End

SIMULATED = "simulated: no real guest was measured"

# Past these, a figure is shown to those who did not ask for it.
_NOTABLE_MISSED = _NOTABLE_UNSAMPLED = 0.05
_NOTABLE_INCOMPLETE = 0.01
_NOTABLE_SAMPLED = 0.9
_NOTABLE_PAUSED = 0.1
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


def sampling_line(profile: Profile, verbose: bool = False) -> str:
    """How many samples there are and what they cost, and then whatever went wrong."""
    whole = profile.unfiltered or profile
    sums, tally = totals(whole), whole.tally
    parts = [counted(sums.samples, "sample")]
    if sums.idle_samples and (verbose or not sums.samples):
        parts[0] += f" and {sums.idle_samples:,} idle"
    if tally.ticks or tally.missed_ticks:
        parts[0] += f" at {_rate(whole, sums)}"
    parts.append(_pauses(tally, verbose))
    missed = share(tally.missed_ticks, tally.ticks + tally.missed_ticks)
    if verbose and (tally.ticks or missed):
        parts.append(f"{counted(tally.missed_ticks, 'tick')} missed")
    elif missed > _NOTABLE_MISSED:
        parts.append(f"{percent(missed)} of ticks missed")
    walked = sums.samples - sums.stackless
    if walked and (verbose or walked - sums.complete > _NOTABLE_INCOMPLETE * walked):
        parts.append(f"{percent(sums.complete / walked)} of stacks complete")
    if sums.stackless:
        parts.append(f"{sums.stackless:,} with no stack" if walked else "none with a stack")
    line = ", ".join(parts)
    return f"simulated: {line}" if whole.simulated else line


def _rate(profile: Profile, sums: Totals) -> str:
    """A guest that competes for its CPU is not sampled at every tick."""
    tally = profile.tally
    sampled = share(sums.samples + sums.idle_samples, tally.ticks)
    if profile.header.kind != "domain" or not 0 < sampled < _NOTABLE_SAMPLED:
        return _hertz(tally.rate)
    return f"{_hertz(tally.rate * sampled)} (ticks at {_hertz(tally.rate)})"


def _hertz(rate: float) -> str:
    return f"{rate:.{0 if rate >= 10 else 1}f} Hz"


def _pauses(tally: Tally, verbose: bool) -> str:
    if not tally.pauses:
        return "never paused"
    text = f"paused {percent(tally.paused_share)} of the time"
    if verbose or tally.paused_share > _NOTABLE_PAUSED:
        p99, longest = (length_of_time(tally.pause_percentile(p)) for p in (99, 100))
        text += f" (p99 {p99}, longest {longest})"
    return text


def title(profile: Profile) -> str:
    names = profile.names
    shown = printable(", ".join(names[:_MAX_TITLE_NAMES]))
    if len(names) > _MAX_TITLE_NAMES:
        shown += f" and {len(names) - _MAX_TITLE_NAMES} more"
    return f"{shown} (simulated)" if profile.simulated else shown


def describe(profile: Profile, verbose: bool = False) -> list[tuple[str, str]]:
    """The run's facts as labelled sentences, safe to print."""
    whole = profile.unfiltered or profile
    facts = [("Target", _target(profile))]
    if profile.is_snapshot:
        facts += [("Snapshot", _snapshot(profile)), *heap_lines(profile)]
    else:
        facts += [("Run", _run(profile)), ("Sampling", sampling_line(profile, verbose))]
    if CPU_TIME in whole.events:
        facts.append(("CPU time", _cpu_time(whole, verbose)))
    facts += state_lines(whole, verbose)
    facts += describe_memory(profile)
    facts += stall_lines(profile)
    if profile.awaited:
        facts.append(("Stacks", "await stacks: above a callback are those who wait for it"))
    if profile.applied_filters:
        text = ", ".join(profile.applied_filters)
        if whole is not profile and not profile.is_snapshot:
            kept, recorded = totals(profile).samples, totals(whole).samples
            text += f"; kept {kept:,} of {counted(recorded, 'sample')}"
        facts.append(("Filters", text))
    busy = {context.event for context, _, _ in profile.by_context() if not context.idle}
    sampled = (event for event in sorted(busy) if profile.events[event] not in SNAPSHOT_EVENTS)
    facts += [("Split", split_line(profile, event)) for event in sampled]
    if CPU_TIME in whole.events and (advice := unsampled_advice(whole.header, whole.tally)):
        facts.append(("Advice", advice))
    notes = profile.notes
    facts += [("Note", note) for note in notes[:_MAX_NOTES]]
    if len(notes) > _MAX_NOTES:
        facts.append(("Note", f"and {len(notes) - _MAX_NOTES:,} more, which `json` lists"))
    return [(label, printable(text)) for label, text in [*facts, *describe_deaths(profile)]]


def _target(profile: Profile) -> str:
    header, targets = profile.header, {(run.header.name, run.header.id) for run in profile.runs}
    if len(targets) > 1:
        text = f"{len(targets)} targets: {', '.join(profile.names)}"
    else:
        what = "core file" if header.kind == "core" else f"{header.kind} {header.id},"
        text = f"{what} {header.name}"
        if header.kind == "domain":
            text += f", {counted(header.vcpus, 'vCPU')}"
    if hosts := sorted({run.header.host for run in profile.runs} - {""}):
        text += f", on {', '.join(hosts)}"
    if header.xen_version:
        text += f" (Xen {header.xen_version})"
    return f"{text}; {SIMULATED}" if profile.simulated else text


def _run(profile: Profile) -> str:
    text = f"{length_of_time(profile.recorded_time)} from {date(profile.started)}"
    return f"{text}, in {len(profile.runs):,} recordings" if len(profile.runs) > 1 else text


def _snapshot(profile: Profile) -> str:
    text = f"taken at {date(profile.started)}"
    if len(profile.runs) > 1:
        text = f"the sum of {len(profile.runs):,}, the first {text}"
    if series := [value for value in profile.facts("snapshots") if _is_series(value)]:
        count, duration = map(sum, zip(*series, strict=True))
        text = f"{count:,} in {length_of_time(duration)}, from {date(profile.started)}"
    if paused := profile.tally.paused_time:
        text += f"; the target was paused for {length_of_time(paused)}"
    return text


def _is_series(fact: object) -> bool:
    """A number of snapshots, and the time that they stand for."""
    return (
        isinstance(fact, list) and [type(n) is int and 0 <= n < 2**64 for n in fact] == [True] * 2
    )


def _cpu_time(profile: Profile, verbose: bool) -> str:
    sampled, unsampled = totals(profile).sampled_time, profile.tally.unsampled_time
    whole = profile.tally.cpu_time
    host = "Xen" if profile.header.kind == "domain" else "Linux"
    line = f"{length_of_time(whole)} by {host}'s count"
    has_event_runs = any(CPU_TIME not in run.header.events for run in profile.runs)
    if verbose or has_event_runs or unsampled > _NOTABLE_UNSAMPLED * whole:
        line += f": {length_of_time(sampled)} sampled and {length_of_time(unsampled)} unsampled"
    if has_event_runs:
        line += ", the rest of it in recordings of events"
    return f"{line}; idle {percent(idle_share(profile))} of the run"
