"""`report --memory`: each target's memory over time, as text or JSON."""

from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from typing import Any, BinaryIO

from agent.base.errors import AgentError
from agent.base.text import printable
from agent.base.units import SECOND
from agent.formats.text_table import align, write_lines
from agent.profile.deaths import deaths, describe_deaths
from agent.profile.figures import date, size
from agent.profile.memory.series import Series, all_series
from agent.profile.memory.trend import trend_of
from agent.profile.memory.words import memory_line, rough_time, trend_line
from agent.profile.model import Profile

_DEFAULT_ROWS = 20
_MAX_LIVES = 5
_BAR_WIDTH = 20
_DATED_FROM = 600 * SECOND


def require_series(profile: Profile) -> list[Series]:
    if found := all_series(profile):
        return found
    raise AgentError(
        "there are no readings of memory here. Recordings have them for guests in OCaml 4.13, "
        "4.14 or 5.3, unless their memory is populated on demand, and for such a process, but not "
        "for its children"
    )


def write_text(profile: Profile, stream: BinaryIO, limit: int | None) -> None:
    """`limit` is the number of rows for each life. 0 shows every reading of every life."""
    found = require_series(profile)
    shown = found if limit == 0 else _latest_lives(found)
    lines = [line for series in shown for line in (*_series_lines(series, limit), "")]
    facts = describe_deaths(profile) + [("Note", run.damage) for run in profile.runs if run.damage]
    if len(shown) < len(found):
        facts.append(("Note", f"--limit 0 also shows {len(found) - len(shown):,} earlier lives"))
    lines = [*lines, *align(facts, "<<")] if facts else lines[:-1]
    write_lines(stream, map(printable, lines))


def as_json(profile: Profile, readings: bool) -> dict[str, Any]:
    """The fields that this adds to a report. docs/exports.md describes them."""
    ended = [
        {
            "name": header.name,
            "id": header.id,
            "time_ns": time,
            **death._asdict(),
            "backtrace": [line._asdict() for line in death.backtrace],
            "stack": [line._asdict() for line in death.stack],
        }
        for header, time, death in deaths(profile)
    ]
    return {
        "memory": [_series_json(series, readings) for series in all_series(profile)],
        "deaths": ended,
    }


def _series_json(series: Series, readings: bool) -> dict[str, Any]:
    trend = trend_of(series)
    indexes = range(len(series.times)) if readings else series.cuts(1)
    return {
        "name": series.header.name,
        "id": series.header.id,
        "per_second": series.rates()._asdict(),
        "trend": trend and {"bytes_per_second": trend.leaks, "full_in_ns": trend.full_in},
        "readings": [{"time_ns": series.times[n], **series.readings[n]._asdict()} for n in indexes],
    }


def _latest_lives(found: list[Series]) -> list[Series]:
    names = dict.fromkeys(series.header.name for series in found)
    return [s for name in names for s in [s for s in found if s.header.name == name][-_MAX_LIVES:]]


def _series_lines(series: Series, limit: int | None) -> Iterator[str]:
    header = series.header
    label = ", simulated" if header.simulated else ""
    yield from align(
        [
            ("Target", f"{header.kind} {header.id}, {header.name}{label}"),
            ("Run", f"{rough_time(series.span)} from {date(series.times[0])}"),
            ("Memory", memory_line(series)),
            ("Trend", trend_line(series)),
        ],
        "<<",
    )
    everything = list(range(len(series.times)))
    cuts = everything if limit == 0 else series.cuts(min(limit or _DEFAULT_ROWS, len(everything)))
    yield ""
    yield from _table(series, cuts)


def _table(series: Series, cuts: list[int]) -> list[str]:
    """A row has the sizes at its time, and the rates since the row before."""
    last = series.readings[-1]
    drawn = (
        "c_heap"
        if last.c_heap_limit
        else "ocaml_heap"
        if series.header.kind == "domain"
        else "size"
    )
    values = [getattr(series.readings[index], drawn) or 0 for index in cuts]
    whole = max([last.c_heap_limit or 1, *values])
    columns = ["OCaml heap", "C heap", "Allocated/s", "Promoted/s", "Minor GCs/s", "Major GCs/s"]
    title = {"c_heap": f"C heap, of {size(whole)}", "ocaml_heap": "OCaml heap", "size": "Resident"}
    rows = [["Time", *columns, title[drawn]]]
    for (before, index), value in zip(pairwise([cuts[0], *cuts]), values, strict=True):
        reading, rates = series.readings[index], series.rates(before, index)
        sizes = (reading.ocaml_heap, reading.c_heap, rates.allocated, rates.promoted)
        rows.append(
            [
                _time(series, index),
                *("-" if each is None else size(each) for each in sizes),
                *("-" if each is None else f"{each:,.1f}" for each in rates[2:]),
                "#" * round(_BAR_WIDTH * value / whole),
            ]
        )
    return align(rows, ">>>>>>><")


def _time(series: Series, index: int) -> str:
    time = series.times[index]
    if series.span < _DATED_FROM:
        return f"{(time - series.times[0]) / SECOND:.1f} s"
    return f"{datetime.fromtimestamp(time // SECOND):%Y-%m-%d %H:%M}"
