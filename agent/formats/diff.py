"""A comparison of two profiles as a table, in text or JSON."""

from typing import Any, BinaryIO

from agent.base.text import printable
from agent.formats import json
from agent.formats.options import Options
from agent.formats.text_table import align, limited, write_lines
from agent.profile import summary
from agent.profile.comparison import Comparison
from agent.profile.figures import amount, percent
from agent.profile.model import Profile
from agent.profile.significance import Delta


def title(comparison: Comparison) -> str:
    before, after = (summary.title(profile) for _, profile in _sides(comparison))
    return f"{after}, before and after" if before == after else f"From {before} to {after}"


def describe(comparison: Comparison, verbose: bool = False) -> list[tuple[str, str]]:
    facts = []
    for (side, profile), weight in zip(_sides(comparison), comparison.wholes, strict=True):
        whole = amount(weight, comparison.event)
        facts.append((side.capitalize(), f"{summary.title(profile)}: {whole} in all"))
        wanted = ("Snapshot", "Sampling", "Filters", "Split", "Note")
        facts += [
            ("", line) for label, line in summary.describe(profile, verbose) if label in wanted
        ]
    return facts


def points(delta: Delta) -> str:
    return f"{100 * delta.change:+z.1f}"


def write_text(comparison: Comparison, stream: BinaryIO, options: Options) -> None:
    shown, rest = limited(len(comparison.changes), options.limit)
    rows = [["Self before", "after", "change ", "Total before", "after", "change ", "Function"]]
    for frame, own, total in comparison.changes[:shown]:
        rows.append([*_cells(comparison, own), *_cells(comparison, total), printable(frame.name)])
    significant = any(
        change.self.significant or change.total.significant for change in comparison.changes
    )
    verdict = "* marks a change that exceeds" if significant else "No change exceeds"
    heading = printable(f"Figures are {comparison.legend}. {verdict} sampling noise.")
    if comparison.exact:
        heading, rows[0][-1] = f"Figures are {comparison.event}.", "Holder"
    facts = align(describe(comparison, options.verbose), "<<")
    write_lines(stream, [*facts, "", heading, *align(rows, ">>>>>><"), *rest])


def write_json(comparison: Comparison, stream: BinaryIO, options: Options) -> None:
    report: dict[str, Any] = {"simulated": comparison.simulated}
    report |= {side: json.describe(profile) for side, profile in _sides(comparison)}
    rows = [
        {"name": frame.name, "self": _object(own), "total": _object(total)}
        for frame, own, total in comparison.changes[: options.limit or None]
    ]
    json.dump(
        report | {"event": comparison.event, "absolute": comparison.absolute, "rows": rows}, stream
    )


def _sides(comparison: Comparison) -> list[tuple[str, Profile]]:
    return [("before", comparison.before), ("after", comparison.after)]


def _object(delta: Delta) -> dict[str, Any]:
    return {"before": delta.before, "after": delta.after, "real": delta.significant}


def _cells(comparison: Comparison, delta: Delta) -> list[str]:
    if comparison.exact:
        before, after, change = (
            amount(abs(fraction) * comparison.wholes[0], comparison.event)
            for fraction in (delta.before, delta.after, delta.change)
        )
        return [before, after, f"{'-' if delta.change < 0 else '+'}{change} "]
    return [
        percent(delta.before),
        percent(delta.after),
        points(delta) + ("*" if delta.significant else " "),
    ]
