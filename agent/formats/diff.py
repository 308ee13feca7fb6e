"""A comparison of two profiles as a table, in text or JSON."""

from typing import Any, BinaryIO

from agent.base.text import printable
from agent.formats import Options, json, text
from agent.profile import summary
from agent.profile.comparison import Comparison, Shift
from agent.profile.figures import amount, percent
from agent.profile.model import Profile


def title(comparison: Comparison) -> str:
    before, after = (summary.title(profile) for _, profile in _sides(comparison))
    return f"{after}, before and after" if before == after else f"From {before} to {after}"


def describe(comparison: Comparison) -> list[tuple[str, str]]:
    facts = []
    for (side, profile), weight in zip(_sides(comparison), comparison.wholes, strict=True):
        whole = amount(weight, comparison.event)
        facts.append((side.capitalize(), f"{summary.title(profile)}: {whole} in all"))
        wanted = ("Sampling", "Filters", "Split", "Note")
        facts += [("", line) for label, line in summary.describe(profile) if label in wanted]
    return facts


def points(shift: Shift) -> str:
    return f"{100 * shift.change:+z.1f}"


def write_text(comparison: Comparison, stream: BinaryIO, options: Options) -> None:
    shown, rest = text.limited(len(comparison.changes), options.limit)
    rows = [["Self before", "after", "change ", "Total before", "after", "change ", "Function"]]
    for frame, own, total in comparison.changes[:shown]:
        rows.append([*_cells(own), *_cells(total), printable(frame.name)])
    real = any(change.self.real or change.total.real for change in comparison.changes)
    verdict = "* marks a change that exceeds" if real else "No change exceeds"
    heading = printable(f"Figures are {comparison.legend}. {verdict} sampling noise.")
    facts = text.align(describe(comparison), "<<")
    text.write_lines(stream, [*facts, "", heading, *text.align(rows, ">>>>>><"), *rest])


def write_json(comparison: Comparison, stream: BinaryIO, options: Options) -> None:
    report: dict[str, Any] = {"simulated": comparison.simulated}
    report |= {side: json.describe(profile) for side, profile in _sides(comparison)}
    rows = [
        {"name": frame.name, "self": own._asdict(), "total": total._asdict()}
        for frame, own, total in comparison.changes[: options.limit or None]
    ]
    json.dump(
        report | {"event": comparison.event, "absolute": comparison.absolute, "rows": rows}, stream
    )


def _sides(comparison: Comparison) -> list[tuple[str, Profile]]:
    return [("before", comparison.before), ("after", comparison.after)]


def _cells(shift: Shift) -> list[str]:
    return [
        percent(shift.before),
        percent(shift.after),
        points(shift) + ("*" if shift.real else " "),
    ]
