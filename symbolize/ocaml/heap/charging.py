# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
# mypy: disable-error-code="attr-defined, has-type"
"""Charges every live byte to a frame, going down the tree of dominators.

Only roots, closures and containers get frames. Any other block is its dominator's.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cython
from cython.cimports.libc.stdint import uint32_t, uint64_t
from cython.cimports.symbolize.ocaml.heap.blocks import CLOSURE_TAG, CONTINUATION_TAG, CUSTOM_TAG
from cython.cimports.symbolize.ocaml.heap.shapes import Part, part_of

from symbolize.ocaml.heap.columns import zeros
from symbolize.ocaml.heap.frames import Frames, Holder, Kind, Label
from symbolize.ocaml.heap.graph import Graph

_KIND_BITS = cython.declare(cython.int, Frames.KIND_BITS)
_CLOSURE = cython.declare(cython.int, Kind.CLOSURE)
_SHARED = cython.declare(cython.int, Kind.SHARED)
_BIGARRAY = cython.declare(cython.int, Kind.BIGARRAY)
_FIBER = cython.declare(cython.int, Kind.FIBER)
_READ_AHEAD = cython.declare(uint32_t, 16)
_MAX_FUNCTIONS = 50_000
_SEVERAL_ROOTS = Holder("[several roots]")

# The container that each part belongs to, and whether it counts as one of its items.
_CONTAINERS = {
    Part.ARRAY: (Kind.ARRAY, False),
    Part.BUCKET: (Kind.HASHTBL, True),
    Part.BUCKETS: (Kind.HASHTBL, False),
    Part.LIST_CELL: (Kind.LIST, True),
    Part.MAP_NODE: (Kind.MAP, True),
    Part.PROMISE: (Kind.PROMISE, True),
    Part.PROMISE_STATE: (Kind.PROMISE, False),
    Part.QUEUE: (Kind.QUEUE, False),
    Part.QUEUE_CELL: (Kind.QUEUE, True),
    Part.RING_NODE: (Kind.RING, True),
    Part.SET_NODE: (Kind.SET, True),
    Part.TABLE: (Kind.HASHTBL, False),
}


class Charge(NamedTuple):
    """What a frame holds itself, without its children."""

    size: int
    items: int
    """The entries of a container, or else how many closures, buffers or fibers it stands for."""


class Charger:
    """`holder_of_code` names a closure's function, or gives None if that should have no frame."""

    def __init__(
        self, graph: Graph, frames: Frames, holder_of_code: Callable[[int], Holder | None]
    ) -> None:
        self._graph, self._frames, self._holder_of_code = graph, frames, holder_of_code
        self._holders = {}  # type: dict[int, int]
        self._frame_of, self._parts = zeros("I", graph.count), zeros("B", graph.count)
        most_frames = 3 * graph.count + 1
        self._labels, self._sizes = zeros("I", most_frames), zeros("Q", most_frames)
        self._items = zeros("Q", most_frames)
        for part, (kind, is_item) in _CONTAINERS.items():
            self._kinds[part], self._is_item[part] = kind, is_item

    def charge(self, dominators: uint32_t[::1], roots: Sequence[Label]) -> list[Charge]:
        """For each frame."""
        graph: Graph = self._graph
        positions: uint32_t = graph.blocks.positions
        node: uint32_t
        for node in range(1, graph.count):
            graph.blocks.read_ahead(graph.items[min(node + _READ_AHEAD, graph.count - 1)])
            item: uint32_t = graph.items[node]
            if not graph.parents[node]:
                holder, kind = roots[item - positions]
                self._frame_of[node] = self._child(0, self._frames.number(holder), kind)
                continue
            frame: uint32_t = self._frame_of[dominators[node]]
            if dominators[node] != graph.parents[node]:
                frame = self._shared_frame(node, frame)
            if item < positions:
                self._frame_of[node] = self._charge_block(node, frame)
            else:
                self._charge_outside(frame, _BIGARRAY, graph.outside[item])
        charges = []
        for frame in range(len(self._frames.parents)):
            charges.append(Charge(self._sizes[frame], self._items[frame]))
        return charges

    def _charge_block(self, node: uint32_t, frame: uint32_t) -> uint32_t:
        graph: Graph = self._graph
        block: uint32_t = graph.items[node]
        parent: uint32_t = graph.parents[node]
        tag: cython.int = graph.blocks.tag(block)
        if tag == CLOSURE_TAG:
            holder: uint32_t = self._closure_holder(node)
            if holder:
                frame = self._child(frame, holder, _CLOSURE)
                self._items[frame] += self._is_kind(frame, _CLOSURE)
        elif tag == CONTINUATION_TAG and graph.blocks.ocaml_5:
            frame = self._charge_outside(frame, _FIBER, graph.outside[block])
        elif tag == CUSTOM_TAG:
            if graph.bigarrays.owns_buffer(block) and not graph.bigarrays.proxy(block):
                self._charge_outside(frame, _BIGARRAY, graph.bigarrays.buffer_size(block))
        else:
            parents_part: Part = cython.cast(Part, self._parts[parent])
            part: cython.int = part_of(graph.blocks, block, graph.items[parent], parents_part)
            if part:
                self._parts[node] = part
                frame = self._child(frame, self._holder(frame), self._kinds[part])
                if self._is_kind(frame, self._kinds[part]):
                    is_array: cython.bint = part == Part.ARRAY
                    self._items[frame] += graph.blocks.size(block) * is_array + self._is_item[part]
        self._sizes[frame] += 8 * (cython.cast(uint64_t, graph.blocks.size(block)) + 1)
        return frame

    def _charge_outside(self, frame: uint32_t, kind: cython.int, size: uint64_t) -> uint32_t:
        frame = self._child(frame, self._holder(frame), kind)
        self._sizes[frame] += size
        self._items[frame] += self._is_kind(frame, kind)
        return frame

    def _shared_frame(self, node: uint32_t, frame: uint32_t) -> uint32_t:
        """Its dominator may be far above, so it is named after one of those that refer to it."""
        graph: Graph = self._graph
        parent: uint32_t = graph.parents[node]
        captor: uint32_t = graph.captors[node]
        if 0 < graph.code_of(parent) < graph.code_of(captor):
            captor = parent
        holder: uint32_t = self._closure_holder(captor) or self._holder(self._frame_of[parent])
        if not frame:
            frame = self._child(0, self._frames.number(_SEVERAL_ROOTS), Kind.ROOT)
        if holder == self._holder(frame) or self._closure_holder(node):  # which has its own name
            return frame
        return self._child(frame, holder, _SHARED)

    def _closure_holder(self, node: uint32_t) -> uint32_t:
        code = self._graph.code_of(node)
        if code and code not in self._holders and len(self._holders) < _MAX_FUNCTIONS:
            holder = self._holder_of_code(code)
            self._holders[code] = self._frames.number(holder) if holder else 0
        return self._holders.get(code, 0)

    def _child(self, frame: uint32_t, holder: uint32_t, kind: cython.int) -> uint32_t:
        label: uint32_t = holder << _KIND_BITS | kind
        if label == self._labels[frame]:
            return frame
        if frame != self._last_parent or label != self._last_label:
            child: uint32_t = self._frames.child(frame, label)
            self._labels[child] = self._frames.labels[child]
            self._last_parent, self._last_label, self._last_child = frame, label, child
        return self._last_child

    def _holder(self, frame: uint32_t) -> uint32_t:
        return self._labels[frame] >> _KIND_BITS

    def _is_kind(self, frame: uint32_t, kind: cython.int) -> cython.bint:
        """It is not, where the tree has reached its limits."""
        return self._labels[frame] & ((1 << _KIND_BITS) - 1) == kind
