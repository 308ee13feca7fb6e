"""The report for a terminal: the run's facts, then a table for each event."""

from collections import defaultdict
from pathlib import PurePath
from typing import BinaryIO

from agent.base.text import printable
from agent.formats.options import Options
from agent.formats.task_groups import group_lines
from agent.formats.text_table import align, limited, write_lines
from agent.profile import summary
from agent.profile.counters import counter_rows
from agent.profile.figures import amount, amount_in_samples, measure, percent, quantity, share
from agent.profile.model import Profile
from agent.profile.patterns import matching
from agent.profile.tables import Entry, Table, ranked
from agent.profile.view import Frame
from agent.recording.facts import SNAPSHOT_EVENTS, TASK_EVENTS


def write(profile: Profile, stream: BinaryIO, options: Options) -> None:
    lines = align(summary.describe(profile, options.verbose), "<<")
    if rows := counter_rows(profile):
        lines += ["", *align([["Of", "Counter", "Value", "Known as"], *rows], "<<><")]
    write_lines(stream, [*lines, *_table_lines(profile, options)])


def _table_lines(profile: Profile, options: Options) -> list[str]:
    """The top functions, or whatever `options` asks for. Each table follows a blank line."""
    view, lines = options.table_view(profile), []
    for event in view.events():
        if profile.events[event] in TASK_EVENTS and options.lists_stacks:
            lines += ["", *group_lines(view, event, options.limit)]
            continue
        table = Table.of_view(view, event)
        what = printable(measure(table.event, options.idle))
        heading = amount_in_samples(table.weight, table.samples, table.event)
        lines += ["", f"Shares of {what}: {heading}"]
        if not table.samples:
            lines[-1] = why_empty(profile)
        elif options.callers is not None or options.callees is not None:
            lines += _call_lines(table, options)
        else:
            lines += _entry_lines(table, options)
    return lines


def why_empty(profile: Profile) -> str:
    if profile.unfiltered:
        return "No sample passes the filters."
    if summary.totals(profile).idle_samples:
        return "The target was idle in every sample (--idle shows them)."
    return "There are no samples."


def _entry_lines(table: Table, options: Options) -> list[str]:
    by_task = options.by == "task"
    entries = ranked(table.entries(options.by), "total" if by_task else options.sort)
    shown, rest = limited(len(entries), options.limit)
    several_modules = len({entry.frame.module for entry in entries} - {""}) > 1
    which = "total" if by_task or options.sort == "total" else "self"
    what = quantity(table.event)
    rows = [["Self", "Total", f"{which.capitalize()} {what}", "Samples", options.by.capitalize()]]
    if exact := table.event in SNAPSHOT_EVENTS:
        rows = [["Self", "Total", f"Self {what}", f"Total {what}", "Holder"]]
        if table.event in TASK_EVENTS:
            rows[0][-1] = options.by.capitalize()
    for entry in entries[:shown]:
        weight, samples = getattr(entry, f"{which}_weight"), getattr(entry, f"{which}_samples")
        weights = entry.self_weight, entry.total_weight
        cells = [percent(share(each, table.weight)) for each in weights]
        if exact:
            cells += [amount(each, table.event) for each in weights]
        else:
            cells += [amount(weight, table.event), f"{samples:,}"]
        rows.append([*cells, frame_label(entry.frame, by_task or exact, several_modules)])
    return align(rows, ">>>><") + rest


def frame_label(frame: Frame, with_line: bool, with_module: bool = False) -> str:
    label = frame.name
    source = f"{PurePath(frame.file).name}:{frame.line}"
    if with_line and frame.file and source not in label:
        label += f" ({source})"
    if with_module and frame.module:
        label += f"  [{frame.module.strip('[]')}]"
    return printable(label)


def _call_lines(table: Table, options: Options) -> list[str]:
    entries, calls, lines = ranked(table.entries(), "total"), table.calls(), []
    for side, pattern in (("Callers", options.callers), ("Callees", options.callees)):
        if pattern is None:
            continue
        names = matching(pattern, (entry.frame.function for entry in entries))
        found = [entry for entry in entries if entry.frame.function in names]
        if not found:
            lines += ["", f"No sampled function matches {printable(pattern)}."]
        shown, rest = limited(len(found), options.limit)
        neighbours = defaultdict(list)
        for caller, callee, samples, weight in calls:
            frame, neighbour = (callee, caller) if side == "Callers" else (caller, callee)
            neighbours[frame].append((neighbour, samples, weight))
        for entry in found[:shown]:
            rows = neighbours[entry.frame]
            if side == "Callees" and entry.self_samples:
                rows.append((Frame("[itself]"), entry.self_samples, entry.self_weight))
            lines += ["", *_neighbour_lines(table, side, entry, rows, options.limit)]
        lines += rest
    return lines


def _neighbour_lines(
    table: Table, side: str, entry: Entry, found: list[tuple[Frame, int, int]], limit: int | None
) -> list[str]:
    shown, rest = limited(len(found), limit)
    exact = table.event in SNAPSHOT_EVENTS
    rows = [["Of it", "Of all", quantity(table.event).title() if exact else "Samples", side[:-1]]]
    for frame, samples, weight in sorted(found, key=lambda row: -row[2])[:shown]:
        shares = (percent(share(weight, whole)) for whole in (entry.total_weight, table.weight))
        figure = amount(weight, table.event) if exact else f"{samples:,}"
        rows.append([*shares, figure, printable(frame.name)])
    total = percent(share(entry.total_weight, table.weight))
    return [
        f"{side} of {printable(entry.frame.name)} ({total} in total)",
        *align(rows, ">>><"),
        *rest,
    ]
