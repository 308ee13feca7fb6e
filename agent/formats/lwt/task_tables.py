"""Says how long each Lwt task took, as text or JSON."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

from agent.base.text import printable
from agent.base.units import MILLISECOND
from agent.formats.text_table import align, limited, write_lines
from agent.profile.importers.lwt_trace.tasks import FAILED, UNFINISHED, Task, Trace

_TIME_SPENT = {
    "tasks": "running tasks",
    "gc": "garbage collection",
    "waiting": "waiting for work",
    "between_tasks": "between tasks",
}
_LEGEND = """\
Times are in milliseconds. Running is the time on the CPU, less garbage collection. Lifetime is from
creation to result, waiting included; > marks a task that began before the trace or outlived it."""


class _Total(NamedTuple):
    label: str
    tasks: int
    failed: int
    unfinished: int
    running_ns: int
    mean_lifetime_ns: int | None
    """Of the tasks that the trace saw from creation to result."""
    max_lifetime_ns: int | None


def write_text(trace: Trace, stream: BinaryIO, limit: int | None) -> None:
    write_lines(stream, map(printable, _lines(trace, limit)))


def write_json(trace: Trace, stream: BinaryIO) -> None:
    document = {
        "trace": trace.name,
        "notes": trace.notes,
        "events": trace.events,
        "duration_ns": trace.duration,
        "time_spent_ns": trace.time_spent,
        "collections": len(trace.collections),
        "counters": _final_counters(trace),
        "labels": [total._asdict() for total in _totals(trace)],
        "tasks": [_task_object(task) for task in trace.tasks],
    }
    stream.write(json.dumps(document).encode() + b"\n")


def _lines(trace: Trace, limit: int | None) -> Iterator[str]:
    outcomes = Counter(task.outcome for task in trace.tasks)
    yield (
        f"Lwt trace {trace.name}: {trace.events:,} events over {_ms(trace.duration)} ms, "
        f"{len(trace.tasks):,} tasks ({outcomes[FAILED]:,} failed, "
        f"{outcomes[UNFINISHED]:,} unfinished)"
    )
    yield from (f"Note: {note}" for note in trace.notes)
    yield from _LEGEND.splitlines()
    spent = [
        (_ms(time), f"{time / (trace.duration or 1):.1%}", _TIME_SPENT[key])
        for key, time in trace.time_spent.items()
    ]
    yield from _table("Where the time went", ("Time", "Share", "Spent"), spent)
    counters = [(f"{value:,}", name) for name, value in _final_counters(trace).items()]
    yield from _table("Counters at the end", ("Value", "Counter"), counters)
    headings = ("Running", "Tasks", "Failed", "Unfinished", "Mean life", "Max life", "Label")
    totals = [_total_row(total) for total in _totals(trace)]
    yield from _table("Totals by label", headings, totals, limit)
    headings = ("Task", "Created", "Lifetime", "Running", "Kind", "Outcome", "Label")
    tasks = [_task_row(task) for task in sorted(trace.tasks, key=lambda task: -task.running)]
    yield from _table("Tasks, by running time", headings, tasks, limit)


def _table(
    title: str, headings: Sequence[str], rows: Sequence[Sequence[str]], limit: int | None = 0
) -> list[str]:
    """The last column is free text."""
    shown, rest = limited(len(rows), limit)
    sides = ">" * (len(headings) - 1) + "<"
    return ["", title, *align([headings, *rows[:shown]], sides), *rest] if rows else []


def _totals(trace: Trace) -> list[_Total]:
    groups: defaultdict[str, list[Task]] = defaultdict(list)
    for task in trace.tasks:
        groups[task.title].append(task)
    totals = [_total(label, tasks) for label, tasks in groups.items()]
    return sorted(totals, key=lambda total: (-total.running_ns, -total.tasks))


def _total(label: str, tasks: list[Task]) -> _Total:
    outcomes = Counter(task.outcome for task in tasks)
    lifetimes = [task.lifetime for task in tasks if task.seen_whole]
    return _Total(
        label,
        len(tasks),
        outcomes[FAILED],
        outcomes[UNFINISHED],
        sum(task.running for task in tasks),
        sum(lifetimes) // len(lifetimes) if lifetimes else None,
        max(lifetimes, default=None),
    )


def _total_row(total: _Total) -> tuple[str, ...]:
    counts = (f"{count:,}" for count in (total.tasks, total.failed, total.unfinished))
    lifetimes = map(_ms, (total.mean_lifetime_ns, total.max_lifetime_ns))
    return (_ms(total.running_ns), *counts, *lifetimes, total.label)


def _task_row(task: Task) -> tuple[str, ...]:
    remarks = [task.label]
    if task.merged_into is not None:
        remarks.append(f"[merged into {task.merged_into}]")
    if task.error:
        remarks.append(f"[{task.error}]")
    if task.should_resolve and task.outcome == UNFINISHED:
        remarks.append("[should have resolved]")
    lifetime = ("" if task.seen_whole else ">") + _ms(task.lifetime)
    times = (_ms(task.created), lifetime, _ms(task.running))
    return (str(task.id), *times, task.kind, task.outcome, " ".join(remarks).strip() or "-")


def _task_object(task: Task) -> dict[str, Any]:
    return {
        "id": task.id,
        "label": task.label,
        "kind": task.kind,
        "created_ns": task.created,
        "created_by": task.parent,
        "lifetime_ns": task.lifetime,
        "lifetime_is_lower_bound": not task.seen_whole,
        "running_ns": task.running,
        "outcome": task.outcome,
        "error": task.error,
        "merged_into": task.merged_into,
        "should_resolve": task.should_resolve,
    }


def _final_counters(trace: Trace) -> dict[str, int]:
    return {name: value for _, name, value in trace.counters}


def _ms(time: int | None) -> str:
    return "-" if time is None else f"{time / MILLISECOND:,.3f}"
