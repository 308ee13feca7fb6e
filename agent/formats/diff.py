"""A comparison of two profiles as a table, in text or JSON."""

from typing import Any, BinaryIO

from agent.base.text import printable
from agent.formats import json
from agent.formats.options import Options
from agent.formats.text_table import align, limited, write_lines
from agent.profile import summary
from agent.profile.comparison import Change, Comparison
from agent.profile.figures import amount, date, measure, percent, quantity, unit_of
from agent.profile.model import Profile
from agent.profile.significance import Delta
from agent.recording.facts import CPU_TIME

# There are up to three lists, which should fit a screen together.
_ROWS = 10
STAR = "* marks a change beyond sampling noise."


def title(comparison: Comparison) -> str:
    before, after = (summary.title(profile) for _, profile in _sides(comparison))
    return f"{after}, before and after" if before == after else f"From {before} to {after}"


def describe(comparison: Comparison, verbose: bool = False) -> list[tuple[str, str]]:
    facts = []
    for (side, profile), weight in zip(_sides(comparison), comparison.wholes, strict=True):
        source = f"{profile.source}: " if profile.source else ""
        whole = amount(weight, comparison.event)
        if not comparison.exact:
            whole += f" of {measure(comparison.event, comparison.idle)}"
        line = f"{source}{summary.title(profile)}, {whole}, {date(profile.started)}"
        facts.append((side.capitalize(), printable(line)))
        lines = summary.describe(profile, verbose)
        facts += [("", text) for label, text in lines if label in ("Sampling", "Filters", "Note")]
        if verbose:
            facts += [("", text) for label, text in lines if label in ("CPU time", "Split")]
    return facts


def write_text(comparison: Comparison, stream: BinaryIO, options: Options) -> None:
    lines = [*align(describe(comparison, options.verbose), "<<"), "", *_verdict(comparison)]
    lists: dict[str, list[Change]] = {heading: [] for heading in headings(comparison).values()}
    for change in comparison.changes:
        lists[headings(comparison)[direction(change)]].append(change)
    if options.limit != 0:
        # The last has those that did not change.
        lists.popitem()
    for heading, changes in lists.items():
        shown, rest = limited(len(changes), _ROWS if options.limit is None else options.limit)
        if changes:
            rows = [_columns(comparison), *(_row(comparison, each) for each in changes[:shown])]
            lines += ["", heading, *align(rows, ">" * (len(rows[0]) - 1) + "<"), *rest]
    write_lines(stream, map(printable, lines))


def write_json(comparison: Comparison, stream: BinaryIO, options: Options) -> None:
    report: dict[str, Any] = {"simulated": comparison.simulated}
    for (side, profile), weight in zip(_sides(comparison), comparison.wholes, strict=True):
        report[side] = json.describe(profile) | {"source": profile.source, "weight": weight}
    report |= {"event": comparison.event, "unit": unit_of(comparison.event)}
    report |= {"absolute": comparison.absolute, "by": comparison.by}
    report["changed"] = has_changed(comparison)
    report["rows"] = [
        {
            "name": change.frame.name,
            "direction": direction(change),
            "self": _object(comparison, change.self),
            "total": _object(comparison, change.total),
        }
        for change in comparison.changes[: options.limit or None]
    ]
    json.dump(report, stream)


def _sides(comparison: Comparison) -> list[tuple[str, Profile]]:
    return [("before", comparison.before), ("after", comparison.after)]


def has_changed(comparison: Comparison) -> bool:
    return any(change.lead.significant for change in comparison.changes)


def direction(change: Change) -> str:
    if not change.lead.significant:
        return "none"
    return "share only" if change.only_share else "more" if change.lead.change > 0 else "less"


def headings(comparison: Comparison) -> dict[str, str]:
    more, less = "Larger share", "Smaller share"
    if comparison.absolute:
        more, less = ("Slower", "Faster") if comparison.event == CPU_TIME else ("More", "Less")
    return {
        "more": more,
        "less": less,
        "share only": f"Same {quantity(comparison.event)}, but another share, as the rest changed",
        "none": "Unchanged" if comparison.exact else "Within sampling noise",
    }


def overall(comparison: Comparison) -> str:
    before, after = comparison.wholes
    what = "" if comparison.exact else f" of {measure(comparison.event, comparison.idle)}"
    return f"In all: {_signed(after - before, comparison)} ({after / before - 1:+z.1%}){what}."


def nothing_changed(comparison: Comparison) -> str:
    return "Nothing changed" + ("" if comparison.exact else " by more than sampling noise")


def explanation(comparison: Comparison) -> str:
    return f"Figures are {comparison.legend}. {STAR}"


def presence(comparison: Comparison, change: Change) -> str:
    """`new` or `gone`, if it is on one side only, and not by chance."""
    before, after = comparison.amounts(change.total)
    return "" if not change.total.significant or (before and after) else "new" if after else "gone"


def _verdict(comparison: Comparison) -> list[str]:
    lines = [overall(comparison)] if comparison.absolute else []
    if not has_changed(comparison):
        return [*lines, f"{nothing_changed(comparison)} (--limit 0 lists every row)."]
    return lines if comparison.exact else [*lines, explanation(comparison)]


def _columns(comparison: Comparison) -> list[str]:
    columns = ["Self before", "after", "change ", "Total before", "after", "change "]
    if comparison.exact:
        return [*columns, "Holder"]
    amounts = [f"{quantity(comparison.event).capitalize()} before", "after"]
    return [*columns, *amounts, comparison.by.capitalize()]


def _row(comparison: Comparison, change: Change) -> list[str]:
    cells = [*_cells(comparison, change.self), *_cells(comparison, change.total)]
    before, after = comparison.amounts(change.total)
    if not comparison.exact:
        cells += [amount(weight, comparison.event) for weight in (before, after)]
    word = presence(comparison, change)
    return [*cells, f"{change.frame.name}  ({word})" if word else change.frame.name]


def _cells(comparison: Comparison, delta: Delta) -> list[str]:
    if comparison.exact:
        before, after = comparison.amounts(delta)
        sizes = (amount(weight, comparison.event) for weight in (before, after))
        return [*sizes, f"{_signed(after - before, comparison)} "]
    points = f"{100 * delta.change:+z.1f}{'*' if delta.significant else ' '}"
    return [percent(delta.before), percent(delta.after), points]


def _signed(weight: int, comparison: Comparison) -> str:
    return f"{'-' if weight < 0 else '+'}{amount(abs(weight), comparison.event)}"


def _object(comparison: Comparison, delta: Delta) -> dict[str, Any]:
    weights = dict(zip(("before_weight", "after_weight"), comparison.amounts(delta), strict=True))
    return {"before": delta.before, "after": delta.after, "real": delta.significant} | weights
