"""Shortens a flame graph: one row for its trunk, for a recursion and for Lwt's resolution."""

from array import array
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from agent.profile import column_ops, tree_ops
from agent.profile.numbering import Numbering
from agent.profile.patterns import is_marker
from agent.profile.roles import MARKER
from agent.profile.view import LWT_RESOLUTION, Frame, View
from agent.recording.tree import Column, Tree
from symbolize.ocaml.roles import is_lwt_resolution

# A frame is in the trunk while one callee has this much of the trunk's weight.
_TRUNK_SHARE = 0.99
# Of the outermost functions, the first of a trunk has this much.
_LEAD = 0.9
_MIN_TRUNK = 4
# The work is at the end of the heaviest stack, even if nothing branches off before.
_KEPT_FRAMES = 8
_LEAST_SHARE = 0.01


class Graph(NamedTuple):
    frames: list[Frame]
    """The view's, and then those that stand for several."""
    tree: Tree
    nodes: Column
    """For each node of the view's tree, the node that it is drawn as."""
    repeats: Column
    """For each node, the most times that one stack passes through it."""

    def totals(self, view: View, event: int) -> list[Column]:
        """The number and the weight of the samples that pass through each node."""
        own = (column_ops.sum_by(self.nodes, c, self.tree.size) for c in view.own_totals(event))
        return [column_ops.accumulate(self.tree, column) for column in own]


def unfolded(view: View) -> Graph:
    size = view.tree.size
    return Graph(view.frames, view.tree, array("I", range(size)), array("I", [1]) * size)


def fold(views: list[View]) -> Graph:
    """The views must have one tree and one list of frames, as the sides of a comparison do."""
    source, frames = views[0].tree, views[0].frames
    added = Numbering[Frame]({LWT_RESOLUTION: 0})
    drawn = [len(frames) if is_lwt_resolution(f.function) else n for n, f in enumerate(frames)]
    keys = column_ops.take(array("I", drawn), column_ops.node_keys(source))
    for trunk in _trunks(views):
        first, last = (frames[source.keys[node]].name for node in (trunk[0], trunk[-1]))
        name = f"[{len(trunk)} frames from {first} to {last}]"
        for node in trunk:
            keys[node] = len(frames) + added[Frame(name, name)]
    tree, is_added = Tree(), array("I", [0] * len(frames) + [1] * len(added))
    return Graph([*frames, *added], tree, *tree_ops.fold_recursion(source, tree, keys, is_added))


def _trunks(views: list[View]) -> Iterator[list[int]]:
    """The outermost frames that nearly all stacks share, also below a frame such as `[idle]`."""
    tree, frames = views[0].tree, views[0].frames
    stacks, weights = array("I"), array("Q")
    for view in views:
        stacks += view.samples.stacks
        weights += view.samples.weights
    totals = column_ops.accumulate(tree, column_ops.sum_by(stacks, weights, tree.size))
    heaviest: dict[int, int] = {}
    starts: dict[int, list[int]] = {0: []}
    for node in column_ops.at_least(totals, int(totals[0] * _LEAST_SHARE) + 1)[1:]:
        parent = tree.parents[node]
        if totals[node] > totals[heaviest.setdefault(parent, node)]:
            heaviest[parent] = node
        frame = frames[tree.keys[node]]
        if parent in starts and frame.kind != MARKER:
            starts[parent].append(node)
        # The other markers are a Linux guest's processes, whose user frames are few and telling.
        elif parent in starts and is_marker(frame.name):
            starts[node] = []
    for rivals in starts.values():
        # Merged recordings of several images have namesakes.
        by_name = Counter[str]()
        for node in rivals:
            by_name[frames[tree.keys[node]].name] += totals[node]
        for node in rivals:
            if by_name[frames[tree.keys[node]].name] >= _LEAD * by_name.total():
                trunk = _before_recursion(_shared_path(node, heaviest, totals), tree)
                if len(trunk) >= _MIN_TRUNK:
                    yield trunk


def _shared_path(start: int, heaviest: dict[int, int], totals: Column) -> list[int]:
    path = [start]
    while path[-1] in heaviest:
        path.append(heaviest[path[-1]])
    shared = sum(totals[node] >= _TRUNK_SHARE * totals[start] for node in path)
    return path[: max(min(shared - 1, len(path) - _KEPT_FRAMES), 0)]


def _before_recursion(path: list[int], tree: Tree) -> list[int]:
    """A recursion gets a row of its own, with its count."""
    uses = Counter(tree.keys[node] for node in path)
    return list(takewhile(lambda node: uses[tree.keys[node]] == 1, path))
