"""What the page knows of a comparison. Its two sides are the contexts 0 and 1."""

from array import array
from typing import Any

from agent.base.text import printable
from agent.formats import diff
from agent.formats.html.content import describe_event
from agent.formats.html.numbers import Numbers
from agent.formats.html.stacks import Side, describe_stacks
from agent.formats.options import Options
from agent.formats.palette import KINDS, STRONGEST_CHANGE, change_colours
from agent.profile.comparison import Comparison
from agent.recording.tree import zeros


def of_comparison(comparison: Comparison, options: Options, numbers: Numbers) -> dict[str, Any]:
    views = comparison.views(options.raw_frames)
    sizes = [len(view.samples.stacks) for view in views]
    sides = [Side(views[n], zeros("Q", sizes[n]), array("I", [n]) * sizes[n]) for n in (0, 1)]
    frames = {frame.name: index for index, frame in enumerate(views[0].frames)}
    by_share, by_amount = (comparison.on_scale(absolute) for absolute in (False, True))
    return {
        "title": diff.title(comparison),
        "facts": [],
        "news": diff.describe(comparison, options.verbose),
        "counters": [],
        "events": [describe_event(comparison.event, 0, comparison.idle)],
        "threads": [],
        "kinds": KINDS,
        "unfolded": options.raw_frames,
        "awaited": False,
        "stacks": [describe_stacks(sides, comparison.idle, numbers)],
        "comparison": {
            "sources": [printable(view.profile.source) for view in views],
            "absolute": comparison.absolute,
            "strongest": STRONGEST_CHANGE,
            "shares": None if comparison.exact else _scale(by_share, frames),
            "amounts": _scale(by_amount, frames),
        },
    }


def _scale(comparison: Comparison, frames: dict[str, int]) -> dict[str, Any]:
    """All that depends on whether shares or amounts are compared."""
    verdict = [diff.overall(comparison)] if comparison.absolute else []
    if not diff.has_changed(comparison):
        verdict.append(f"{diff.nothing_changed(comparison)}.")
    test = comparison.test
    # The page gives a change of an amount as an amount.
    explanation = diff.STAR if comparison.absolute else diff.explanation(comparison)
    return {
        "verdict": printable(" ".join(verdict)),
        "explanation": "" if comparison.exact else printable(explanation),
        "headings": diff.headings(comparison),
        "colours": change_colours(comparison),
        "wholes": (test.before.whole, test.after.whole),
        "margins": {"less": test.margins(growing=False), "more": test.margins(growing=True)},
        "changes": [
            (
                frames[change.frame.name],
                diff.direction(change),
                diff.presence(comparison, change),
                *((*comparison.amounts(d), d.significant) for d in (change.self, change.total)),
            )
            for change in comparison.changes
        ],
    }
