"""The page's samples, and three trees of their stacks.

`sites` has every frame with its line, so that a search matches what --focus does. `calls` is what
tables count, and `graph` is that tree folded. A sample's stack number leads to a node in each.
"""

import zlib
from array import array
from collections.abc import Iterable
from functools import reduce
from operator import add
from posixpath import basename
from typing import Any, NamedTuple

from agent.base.text import printable
from agent.formats.html.numbers import Numbers
from agent.formats.labels import labels_of
from agent.formats.palette import library_colours
from agent.profile import column_ops, tree_ops
from agent.profile.condense import cells
from agent.profile.folding import Graph, fold
from agent.profile.groups import library_group
from agent.profile.model import Samples
from agent.profile.numbering import Numbering
from agent.profile.view import Frame, View, shown_samples
from agent.recording import columns
from agent.recording.code import Location
from agent.recording.tree import Column, Tree

_LAYERS = ("native", "ocaml", "lwt", "gc", "kernel", "xen")
_CELL_COLUMNS = ("stacks", "slices", "contexts", "counts", "weights")
_ID_DIGITS = 5


class Side(NamedTuple):
    """A view, with the slice of time and the context under which each sample is counted."""

    view: View
    slices: Column
    contexts: Column


def describe_stacks(sides: list[Side], idle: bool, numbers: Numbers) -> dict[str, Any]:
    """The views must have one tree and one list of frames."""
    calls, graph = sides[0].view.tree, fold([side.view for side in sides])
    functions, sites = Numbering[str](), Numbering[tuple[int, str]]()
    site_tree, stacks = Tree(), Tree()
    parts = []
    for view, slices, contexts in sides:
        profile = view.profile
        places = ((p.name, "" if profile.whole_functions else _line(p)) for p in profile.locations)
        keys = array("I", [sites[functions[name], line] for name, line in places])
        ends = tree_ops.rekey(profile.stacks, site_tree, shown_samples(profile, idle).stacks, keys)
        numbered = column_ops.number_pairs(stacks, ends, view.samples.stacks)
        rows = Samples(slices, view.samples.weights, contexts, numbered)
        parts.append(cells(rows, profile.counts(view.samples), 0, 1))
    summed = dict(
        zip(_CELL_COLUMNS, (reduce(add, c) for c in zip(*parts, strict=True)), strict=True)
    )
    site_ends, call_ends = column_ops.split_pairs(stacks.keys[: stacks.size])
    ends = column_ops.take(call_ends, summed["stacks"])
    own = [column_ops.sum_by(ends, summed[name], calls.size) for name in ("counts", "weights")]
    return _frames(sides[0].view, graph, own, functions) | {
        "functions": [printable(name) for name in functions],
        "lines": list(sites),
        "sites": _tree(site_tree, numbers) | {"ends": numbers.add_steps(site_ends)},
        "calls": _tree(calls, numbers) | {"ends": numbers.add_steps(call_ends)},
        "graph": _tree(graph.tree, numbers),
        "drawnAs": numbers.add_steps(graph.nodes),
        "repeats": numbers.add(graph.repeats),
        "layerKinds": _LAYERS,
        "layers": numbers.add(column_ops.take(_layers(sides[0].view), call_ends)),
        "cells": {name: numbers.add(column) for name, column in summed.items()},
    }


def _line(location: Location) -> str:
    """That of the function itself, and not of what is inlined in it."""
    line = location.lines[-1] if location.lines else None
    return printable(f"{basename(line.file)}:{line.line}") if line and line.line else ""


def _tree(tree: Tree, numbers: Numbers) -> dict[str, int]:
    distances = columns.parent_distances(tree, 0)
    return {"distances": numbers.add(distances), "keys": numbers.add(tree.keys[: tree.size])}


def _layers(view: View) -> Column:
    """The timeline's colour for each node. Native code takes that of whatever called it."""
    by_frame = [_LAYERS.index(f.kind) if f.kind in _LAYERS else 0 for f in view.frames]
    return column_ops.inherit(view.tree, array("I", by_frame))


def _frames(
    view: View, graph: Graph, own: list[Column], functions: dict[str, int]
) -> dict[str, Any]:
    """`own` has the samples and the weight that end at each node. An unused frame is left empty."""
    keys = column_ops.node_keys(view.tree)[1:]
    uses, areas = (
        column_ops.sum_by(keys, column_ops.accumulate(view.tree, column)[1:], len(graph.frames))
        for column in own
    )
    used = {n: f for n, f in enumerate(graph.frames) if uses[n] or n >= len(view.frames)}
    groups = {index: library_group(frame) for index, frame in used.items()}
    libraries = Numbering[Frame]()
    # The widest get the most distinct colours.
    order = sorted(used, key=lambda index: -areas[index])
    labels = labels_of(printable(frame.name) for frame in used.values())
    rows: list[object] = [None] * len(graph.frames)
    for index, identifier in zip(order, _identifiers(used[i] for i in order), strict=True):
        name, function, module, file, line, kind = used[index]
        source = (printable(module), printable(file), line)
        library = libraries[groups[index]]
        names = labels[printable(name)]
        rows[index] = (identifier, names, functions.get(function, -1), *source, kind, library)
    colours = [each._replace(label=printable(each.label)) for each in library_colours(libraries)]
    return {"frames": rows, "firstFolded": len(view.frames), "libraries": colours}


def _identifiers(frames: Iterable[Frame]) -> Iterable[str]:
    """Short names for the address, which hold for another recording of the same program too."""
    taken = set()
    for frame in frames:
        number = zlib.crc32(printable(frame.name).encode()) % 16**_ID_DIGITS
        while number in taken:
            number += 16**_ID_DIGITS
        taken.add(number)
        yield f"{number:x}"
