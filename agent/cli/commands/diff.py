"""`diff`: shows what changed between two profiles, and can fail a CI job on it."""

import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agent.cli.destination import STANDARD_OUTPUT, choose_format
from agent.cli.messages import say
from agent.cli.params import Parsed, output_options
from agent.cli.report_options import (
    SOURCE,
    by_option,
    check_options,
    open_output,
    select,
    shared_options,
)
from agent.formats import GROUPINGS, Options

if TYPE_CHECKING:
    from agent.profile.comparison import Comparison

REGRESSION_STATUS = 3

_FORMAT_NAMES = ["text", "json", "html", "svg"]
_MAX_NAMED = 5


def _percentage(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(text.strip().removesuffix("%"))) < math.inf:
            return value
    raise ValueError(f"'{text}' is not a percentage from 0 up. Try 5 or 2.5")


@click.command()
@click.argument("before", type=SOURCE)
@click.argument("after", type=SOURCE)
@output_options(_FORMAT_NAMES, STANDARD_OUTPUT)
@click.option(
    "--absolute", is_flag=True, help="Compare time and not shares, for runs of equal work."
)
@click.option(
    "--fail-above",
    type=Parsed("pct", _percentage),
    help=f"Exit with {REGRESSION_STATUS} if a function grew by over PCT points, beyond noise.",
)
# Lines move between builds.
@by_option([grouping for grouping in GROUPINGS if grouping not in ("line", "process")])
@shared_options
def command(
    before: Path,
    after: Path,
    format_name: str | None,
    absolute: bool,
    fail_above: float | None,
    output: str,
    **rest: Any,
) -> None:
    """Compare two recordings, also of different builds.

    \b
      unikprof-agent diff old.unikprof new.unikprof
      unikprof-agent diff old.unikprof new.unikprof -o changes.html --fail-above 5
    """
    from agent.formats import diff, html, svg
    from agent.profile.comparison import compare
    from agent.profile.filters import Filters
    from agent.profile.inputs import load_paths

    writers = {
        "text": diff.write_text,
        "json": diff.write_json,
        "html": html.write_comparison,
        "svg": svg.write_comparison,
    }
    format_name = choose_format(output, format_name, _FORMAT_NAMES)
    options = Options(**{name: rest.pop(name) for name in Options.__annotations__ if name in rest})
    check_options(format_name, options)
    filters = Filters(**rest)
    old, new = (select(*load_paths([path], filters), options) for path in (before, after))
    comparison = compare(
        old, new, absolute, options.idle, options.raw_frames, options.charge_callers, options.by
    )
    with open_output(output, [before, after]) as stream:
        writers[format_name](comparison, stream, options)
    if fail_above is not None:
        _fail_on_regressions(comparison, fail_above)


def _fail_on_regressions(comparison: "Comparison", points: float) -> None:
    regressions = comparison.regressions(points / 100)
    for change in regressions[:_MAX_NAMED]:
        growth = f"{100 * change.growth:.1f} points, which is over {points:g}"
        hint = ", but only because the rest shrank. Try --absolute" if change.only_share else ""
        say(f"{change.frame.name} grew by {growth}{hint}")
    if regressions:
        raise click.exceptions.Exit(REGRESSION_STATUS)
