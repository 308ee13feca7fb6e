"""A flame graph as a picture with no script, for documents and bug reports."""

import colorsys
import math
import textwrap
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from html import escape
from typing import BinaryIO

from agent.base.text import printable
from agent.formats import diff
from agent.formats.labels import fit, labels_of
from agent.formats.options import Options
from agent.formats.palette import KINDS, STRONGEST_CHANGE, Colour, change_colours, with_kernel_apart
from agent.formats.words import words_for
from agent.profile import column_ops, summary
from agent.profile.comparison import Comparison, stayed
from agent.profile.counters import counter_rows
from agent.profile.figures import amount, amount_in_samples, measure, percent
from agent.profile.folding import Graph, fold, unfolded
from agent.profile.model import Profile
from agent.profile.roles import MARKER
from agent.profile.view import Frame, View
from agent.recording.tree import Column, Tree

WIDTH, MARGIN, ROW = 1200, 12, 17
_GRAPH_WIDTH = WIDTH - 2 * MARGIN
_MIN_WIDTH = 0.2
_CHARACTER_WIDTH = 6.7
_ALL = Frame("all")

Style = Callable[[int, Frame], tuple[str, str]]
"""Gives a node its colour, and a suffix for its tooltip."""


def write(profile: Profile, stream: BinaryIO, options: Options) -> None:
    view = with_kernel_apart(options.view(profile, fold_lwt=False))
    graph, document = _graph([view], options), _Document(summary.title(profile))
    document.add_facts(summary.describe(profile, options.verbose))
    document.add_facts(("Counter", " ".join(row)) for row in counter_rows(profile))
    kinds = {frame.kind for frame in view.frames} | {MARKER}
    document.add_legend(colour for kind, colour in KINDS.items() if kind in kinds)
    for event in view.events():
        name = profile.events[event]
        heading = f"Widths are {measure(name, options.idle)}"
        document.add_graph(heading, name, graph, graph.totals(view, event), _style_by_kind)
    document.write(stream)


def write_comparison(comparison: Comparison, stream: BinaryIO, options: Options) -> None:
    """Both sides are drawn, since code that has gone or is new shows on only one."""
    views, event = comparison.views(options.raw_frames), comparison.event
    graph = _graph(views, options)
    sides = [graph.totals(view, view.profile.events.index(event)) for view in views]
    colours = change_colours(comparison)
    by_amount = comparison.on_scale(absolute=True).test

    def style(node: int, frame: Frame) -> tuple[str, str]:
        before, after = (weights[node] for _, weights in sides)
        delta = comparison.test.delta(before, after)
        figures = (
            f"; {percent(delta.before)} ({amount(before, event)}) before, "
            f"{percent(delta.after)} ({amount(after, event)}) after"
        )
        only_share = "share only" in colours and stayed(delta, by_amount.delta(before, after))
        if only_share or not delta.significant:
            colour = colours["share only" if delta.significant else "none"]
            return _rgb(colour, 88), f"{figures}, {colour.label}"
        strength = min(abs(delta.change) / STRONGEST_CHANGE, 1)
        return _rgb(colours["more" if delta.change > 0 else "less"], 86 - 20 * strength), figures

    document = _Document(diff.title(comparison))
    document.add_facts(diff.describe(comparison, options.verbose))
    if not diff.has_changed(comparison):
        document.add_facts([("Result", diff.nothing_changed(comparison))])
    document.add_facts([("Colours", f"changes in {comparison.legend}")])
    document.add_legend(colours.values())
    for side, totals in zip(("before", "after"), sides, strict=True):
        heading = f"Widths are {measure(event, comparison.idle)} {side}"
        document.add_graph(heading, event, graph, totals, style)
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

    def add_graph(
        self, heading: str, event: str, graph: Graph, totals: list[Column], style: Style
    ) -> None:
        (counts, weights), tree = totals, graph.tree
        self._y += 26
        whole = amount_in_samples(weights[0], counts[0], event)
        above = words_for(event).above
        self._text(MARGIN, f"{heading}: {whole}. {above} are above.", 'font-weight="bold"')
        top = self._y = self._y + 8
        boxes = [
            (node, graph.frames[tree.keys[node]] if node else _ALL, x, width)
            for node, x, width in _lay_out(tree, weights)
        ]
        labels = labels_of(printable(frame.name) for _, frame, _, _ in boxes)
        for node, frame, x, width in boxes:
            colour, suffix = style(node, frame)
            source = f" at {frame.file}:{frame.line}" if frame.file else ""
            quantity = amount_in_samples(weights[node], counts[node], event)
            figures = f"{percent(weights[node] / weights[0])}, {quantity}"
            if (repeats := graph.repeats[node]) > 1:
                figures += f", up to {repeats:,} deep"
            y = top + ROW * tree.depths[node]
            self._parts.append(
                f"<g><title>{_escaped(f'{frame.name}{source}: {figures}{suffix}')}</title>"
                f"{_box(x, y, max(width - 0.5, _MIN_WIDTH), ROW - 1, colour)}"
                f"{_label(labels[printable(frame.name)], repeats, x, y, width)}</g>"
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


def _graph(views: list[View], options: Options) -> Graph:
    return unfolded(views[0]) if options.raw_frames else fold(views)


def _lay_out(tree: Tree, weights: Column) -> Iterator[tuple[int, float, float]]:
    """Each node that is wide enough to see, with its left edge and width. Heaviest go left."""
    if not weights[0]:
        return
    scale = _GRAPH_WIDTH / weights[0]
    least = _MIN_WIDTH / scale
    visible = column_ops.at_least(weights, math.ceil(least))[1:]
    children = defaultdict(list)
    for node in sorted(visible, key=weights.__getitem__, reverse=True):
        children[tree.parents[node]].append(node)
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


def _label(labels: list[str], repeats: int, x: float, y: float, width: float) -> str:
    room = int((width - 6) / _CHARACTER_WIDTH)
    if room < 3:
        return ""
    count = f" \N{MULTIPLICATION SIGN}{repeats}" if repeats > 1 and room > 10 else ""
    shown = fit(labels, room - len(count)) + count
    return f'<text x="{x + 3:.1f}" y="{y + 12}">{escape(shown)}</text>'


def _escaped(text: str) -> str:
    return escape(printable(text))
