"""The report for scripts. docs/exports.md describes its fields."""

import json
from dataclasses import asdict
from typing import Any, BinaryIO

from agent.formats import memory
from agent.formats.options import Options
from agent.profile import summary
from agent.profile.counters import counters, state_counters
from agent.profile.figures import unit_of
from agent.profile.heap_sizes import heap_sizes
from agent.profile.model import Profile
from agent.profile.patterns import matching
from agent.profile.split import split
from agent.profile.tables import Call, Entry, Table, ranked
from agent.profile.view import View
from agent.recording.facts import SNAPSHOT_EVENTS

SCHEMA_VERSION = 1


def write(profile: Profile, stream: BinaryIO, options: Options) -> None:
    view = options.table_view(profile)
    events = [_event(view, event, options) for event in view.events()]
    report = {
        "samples": sum(event["samples"] for event in events),
        "counters": [figure._asdict() for figure in (*counters(profile), *state_counters(profile))],
        "events": events,
    }
    dump(describe(profile) | report, stream)


def dump(report: dict[str, Any], stream: BinaryIO) -> None:
    stream.write(json.dumps({"version": SCHEMA_VERSION} | report, indent=1).encode() + b"\n")


def describe(profile: Profile) -> dict[str, Any]:
    whole = profile.unfiltered or profile
    sums, tally = summary.totals(whole), whole.tally
    return {
        "simulated": profile.simulated,
        "snapshot": profile.is_snapshot,
        "await_stacks": profile.awaited,
        "heap": heap_sizes(profile),
        "started_ns": profile.started,
        "duration_ns": profile.recorded_time,
        "runs": [asdict(run.header) for run in profile.runs],
        "modules": [module._asdict() for module in profile.modules],
        "filters": profile.applied_filters,
        "notes": profile.notes,
        **memory.as_json(profile, readings=False),
        "sampling": {
            "busy_samples": sums.samples,
            "idle_samples": sums.idle_samples,
            "complete_stacks": sums.complete,
            "samples_without_stack": sums.stackless,
            "rate_hz": tally.rate,
            "ticks": tally.ticks,
            "missed_ticks": tally.missed_ticks,
            "cpu_time_ns": tally.cpu_time,
            "sampled_time_ns": sums.sampled_time,
            "unsampled_time_ns": tally.unsampled_time,
            "idle_time_ns": sums.idle_time,
            "idle_share": summary.idle_share(whole),
            "paused_share": tally.paused_share,
            "pause_p99_ns": tally.pause_percentile(99),
            "longest_pause_ns": tally.pause_percentile(100),
        },
    }


def _event(view: View, event: int, options: Options) -> dict[str, Any]:
    table = Table.of_view(view, event)
    entries = ranked(table.entries(options.by), "total" if options.by == "task" else options.sort)
    report = {
        "event": table.event,
        "unit": unit_of(table.event),
        "samples": table.samples,
        "weight": table.weight,
        "split": {} if table.event in SNAPSHOT_EVENTS else split(view.profile, event),
        "by": options.by,
        "rows": [_row(entry) for entry in entries[: options.limit or None]],
    }
    if options.callers is not None or options.callees is not None:
        report["calls"] = [_call(call) for call in _calls(table, view, options)]
    return report


def _row(entry: Entry) -> dict[str, Any]:
    figures = entry._asdict()
    return figures.pop("frame")._asdict() | figures


def _calls(table: Table, view: View, options: Options) -> list[Call]:
    called, calling = (
        set() if pattern is None else matching(pattern, (frame.function for frame in view.frames))
        for pattern in (options.callers, options.callees)
    )
    return [c for c in table.calls() if c.callee.function in called or c.caller.function in calling]


def _call(call: Call) -> dict[str, Any]:
    return call._asdict() | {"caller": call.caller.name, "callee": call.callee.name}
