"""A flame graph as a picture with no script, for documents and bug reports."""

import colorsys
import textwrap
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from html import escape
from typing import BinaryIO

from agent.base.text import printable
from agent.formats import diff
from agent.formats.options import Options
from agent.formats.palette import KINDS, STRONGEST_CHANGE, Colour, change_colours
from agent.profile import column_ops, summary
from agent.profile.comparison import Comparison
from agent.profile.counters import counter_rows
from agent.profile.figures import amount_in_samples, measure, percent
from agent.profile.model import Profile
from agent.profile.view import Frame, View
from agent.recording.facts import SNAPSHOT_EVENTS
from agent.recording.tree import Column

WIDTH, MARGIN, ROW = 1200, 12, 17
_GRAPH_WIDTH = WIDTH - 2 * MARGIN
_MIN_WIDTH = 0.2
_CHARACTER_WIDTH = 6.7
_ALL = Frame("all")

Style = Callable[[int, Frame], tuple[str, str]]
"""Gives a node its colour, and a suffix for its tooltip."""


def write(profile: Profile, stream: BinaryIO, options: Options) -> None:
    view, document = options.view(profile), _Document(summary.title(profile))
    document.add_facts(summary.describe(profile, options.verbose))
    document.add_facts(("Counter", " ".join(row)) for row in counter_rows(profile))
    document.add_legend(KINDS.values())
    for event in view.events():
        heading = f"Widths are {measure(profile.events[event], options.idle)}"
        document.add_graph(heading, view, event, _style_by_kind)
    document.write(stream)


def write_comparison(comparison: Comparison, stream: BinaryIO, options: Options) -> None:
    """Both sides are drawn, since code that has gone or is new shows on only one."""
    views = comparison.views(options.raw_frames)
    events = [view.profile.events.index(comparison.event) for view in views]
    before, after = (_totals(view, event)[1] for view, event in zip(views, events, strict=True))

    colours = change_colours(comparison.exact)

    def style(node: int, frame: Frame) -> tuple[str, str]:
        delta = comparison.test.delta(before[node], after[node])
        shares = f"; {percent(delta.before)} before, {percent(delta.after)} after"
        if not delta.significant:
            return _rgb(colours["noise"], 88), f"{shares}, {colours['noise'].label}"
        strength = min(abs(delta.change) / STRONGEST_CHANGE, 1)
        return _rgb(colours["more" if delta.change > 0 else "less"], 86 - 20 * strength), shares

    document = _Document(diff.title(comparison))
    document.add_facts(diff.describe(comparison, options.verbose))
    document.add_facts([("Colours", f"changes in {comparison.legend}")])
    document.add_legend(colours.values())
    for side, view, event in zip(("before", "after"), views, events, strict=True):
        document.add_graph(
            f"Widths are {measure(comparison.event, comparison.idle)} {side}", view, event, style
        )
    document.write(stream)


class _Document:
    """Grows downwards as parts are added."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._parts: list[str] = []
        self._y = 28
        self._text(MARGIN, title, 'font-size="17" font-weight="bold"')
        self._y += 6

    def add_facts(self, facts: Iterable[tuple[str, str]]) -> None:
        for label, sentence in facts:
            for index, line in enumerate(textwrap.wrap(printable(sentence), 160)):
                self._y += 15
                self._text(MARGIN, "" if index else label, 'fill="#666"')
                self._text(MARGIN + 70, line)

    def add_legend(self, colours: Iterable[Colour]) -> None:
        self._y += 24
        x: float = MARGIN
        for colour in colours:
            self._parts.append(_box(x, self._y - 10, 12, 12, _rgb(colour, 76)))
            self._text(x + 17, colour.label)
            x += 36 + _CHARACTER_WIDTH * len(colour.label)

    def add_graph(self, heading: str, view: View, event: int, style: Style) -> None:
        counts, weights = _totals(view, event)
        event_name = view.profile.events[event]
        self._y += 26
        whole = amount_in_samples(weights[0], counts[0], event_name)
        above = "Holders" if event_name in SNAPSHOT_EVENTS else "Callers"
        self._text(MARGIN, f"{heading}: {whole}. {above} are above.", 'font-weight="bold"')
        top = self._y = self._y + 8
        for node, x, width in _lay_out(view, weights):
            frame = view.frames[view.tree.keys[node]] if node else _ALL
            colour, suffix = style(node, frame)
            source = f" at {frame.file}:{frame.line}" if frame.file else ""
            quantity = amount_in_samples(weights[node], counts[node], event_name)
            figures = f"{percent(weights[node] / weights[0])}, {quantity}"
            y = top + ROW * view.tree.depths[node]
            self._parts.append(
                f"<g><title>{_escaped(f'{frame.name}{source}: {figures}{suffix}')}</title>"
                f"{_box(x, y, max(width - 0.5, _MIN_WIDTH), ROW - 1, colour)}"
                f"{_label(frame.name, x, y, width)}</g>"
            )
            self._y = max(self._y, y + ROW)

    def write(self, stream: BinaryIO) -> None:
        height = self._y + MARGIN
        head = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            f'viewBox="0 0 {WIDTH} {height}" font-family="DejaVu Sans Mono, monospace" '
            f'font-size="11" fill="#1c1c1c">\n<title>{_escaped(self._title)}</title>'
        )
        background = _box(0, 0, WIDTH, height, "#fff")
        stream.write("\n".join([head, background, *self._parts, "</svg>\n"]).encode())

    def _text(self, x: float, text: str, attributes: str = "") -> None:
        if text:
            self._parts.append(
                f'<text x="{x:g}" y="{self._y}" {attributes}>{_escaped(text)}</text>'
            )


def _totals(view: View, event: int) -> list[Column]:
    return [column_ops.accumulate(view.tree, column) for column in view.own_totals(event)]


def _lay_out(view: View, weights: Column) -> Iterator[tuple[int, float, float]]:
    """Each node that is wide enough to see, with its left edge and width. Heaviest go left."""
    if not weights[0]:
        return
    scale = _GRAPH_WIDTH / weights[0]
    least = _MIN_WIDTH / scale
    visible = [node for node, weight in enumerate(weights) if weight >= least and node]
    children = defaultdict(list)
    for node in sorted(visible, key=weights.__getitem__, reverse=True):
        children[view.tree.parents[node]].append(node)
    pending = [(0, float(MARGIN))]
    while pending:
        node, x = pending.pop()
        yield node, x, weights[node] * scale
        for child in children[node]:
            pending.append((child, x))
            x += weights[child] * scale


def _style_by_kind(node: int, frame: Frame) -> tuple[str, str]:
    return _rgb(KINDS[frame.kind], 72 + zlib.crc32(printable(frame.name).encode()) % 9), ""


def _rgb(colour: Colour, lightness: float) -> str:
    channels = colorsys.hls_to_rgb(colour.hue / 360, lightness / 100, colour.saturation / 100)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _label(name: str, x: float, y: float, width: float) -> str:
    name, room = printable(name), int((width - 6) / _CHARACTER_WIDTH)
    if room < 3:
        return ""
    shown = name if len(name) <= room else f"{name[: room - 1]}…"
    return f'<text x="{x + 3:.1f}" y="{y + 12}">{escape(shown)}</text>'


def _escaped(text: str) -> str:
    return escape(printable(text))
