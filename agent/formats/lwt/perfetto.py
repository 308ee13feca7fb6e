"""The timeline of an Lwt trace, in the Trace Event JSON that ui.perfetto.dev opens."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from agent.profile.importers.lwt_trace.tasks import Span, Task, Trace

_Event = dict[str, Any]

_RUNNING, _GC, _LABELS = 1, 2, 3
_TRACKS = {_RUNNING: "Running", _GC: "Garbage collection", _LABELS: "Labels"}


def write_trace(trace: Trace, stream: BinaryIO) -> None:
    document = {
        "traceEvents": list(_events(trace)),
        "displayTimeUnit": "ns",
        "otherData": {"notes": " ".join(trace.notes)},
    }
    stream.write(json.dumps(document, separators=(",", ":")).encode() + b"\n")


def _events(trace: Trace) -> Iterator[_Event]:
    yield _event("M", "process_name", 0, args={"name": trace.name})
    for track, name in _TRACKS.items():
        yield _event("M", "thread_name", 0, track, args={"name": name})
    for run in trace.runs:
        if run.task:
            yield _slice(run.task.title, run, _RUNNING, args={"task": run.task.id})
        else:
            yield _slice("(waiting for work)", run, _RUNNING)
    for collection in trace.collections:
        yield _slice("GC", collection, _GC)
    for time, task, text in trace.labels:
        yield _event("i", text, time, _LABELS, s="t", args={"task": task.id})
    for time, name, value in trace.counters:
        yield _event("C", name, time, args={"value": value})
    for task in trace.tasks:
        yield from _lifetime(task)


def _lifetime(task: Task) -> Iterator[_Event]:
    """Lifetimes overlap freely, so they are async slices, which Perfetto groups by name."""
    identity = {"cat": "task", "id2": {"local": hex(task.id)}}
    facts = {
        "task": task.id,
        "kind": task.kind,
        "outcome": task.outcome,
        "error": task.error or None,
        "running_ns": task.running,
        "created_by": task.parent,
        "merged_into": task.merged_into,
        "older_than_trace": task.created is None or None,
    }
    known = {key: value for key, value in facts.items() if value is not None}
    yield _event("b", task.title, task.created or 0, args=known) | identity
    yield _event("e", task.title, task.end) | identity


def _slice(name: str, span: Span, track: int, **extra: Any) -> _Event:
    return _event("X", name, span.start, track, dur=(span.end - span.start) / 1000, **extra)


def _event(phase: str, name: str, time: int, track: int = _RUNNING, **extra: Any) -> _Event:
    return {"ph": phase, "name": name, "ts": time / 1000, "pid": 1, "tid": track, **extra}
