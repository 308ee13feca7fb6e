# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
# mypy: disable-error-code="attr-defined, has-type, assignment, index"
"""Follows the roots to everything that is live, depth first.

An *item* is a block, a root, or a buffer that Bigarrays share. Blocks go by their positions, and
the other two by the numbers after those. Each live item becomes a *node*, numbered in the order of
the search. Node 0 stands above all the roots.

Two kinds of edge are left out, because they say nothing about who keeps a block. What a global
variable points to is that variable's, whoever else refers to it. And the other roots, which come
and go, get only what no earlier root reaches.
"""

from collections.abc import Callable, Sequence

import cython
from cython.cimports.libc.stdint import uint32_t, uint64_t
from cython.cimports.symbolize.ocaml.heap.blocks import (
    ABSTRACT_TAG,
    CLOSURE_TAG,
    CONTINUATION_TAG,
    prefetch,
)
from cython.cimports.symbolize.ocaml.heap.closures import code_of, first_captured

from symbolize.errors import HeapError
from symbolize.ocaml.heap.bigarrays import Bigarrays
from symbolize.ocaml.heap.blocks import Blocks
from symbolize.ocaml.heap.columns import zeros

_CLAIMED = cython.declare(uint32_t, 0xFFFF_FFFF)  # as an item's node: it is a global's
_LISTED = cython.declare(uint32_t, 0xFFFF_FFFF)  # as a cursor: the children are in `_pending`
_DONE = cython.declare(uint32_t, 0xFFFF_FFFE)
_ITEMS_AHEAD = cython.declare(uint32_t, 64)
_FIELDS_AHEAD = cython.declare(uint32_t, 4)
_BLOCKS_AHEAD = cython.declare(uint32_t, 512)
_PROGRESS_MASK = cython.declare(uint32_t, (1 << 20) - 1)


class Graph:
    """For each node, `items` and `parents` give the tree of the search.

    The other edges into a node form a list from `last_edges`, through `earlier_edges`, to 0.
    `captors` has a closure among their sources, and `outside` the bytes that an item holds outside
    the heap, unless it is a Bigarray with a buffer to itself. `strays` counts those `pointers`
    that lead neither to a block nor into `statics`.

    `read_fiber` gives the values on a suspended stack, and its size.
    """

    def __init__(
        self,
        blocks: Blocks,
        bigarrays: Bigarrays,
        statics: range,
        read_fiber: Callable[[int], tuple[list[int], int]],
        progress: Callable[[int], None],
    ) -> None:
        self.blocks, self.bigarrays = blocks, bigarrays
        self._statics_start, self._statics_size = statics.start, statics.stop - statics.start
        self._read_fiber, self._progress = read_fiber, progress
        self.live = self.live_young = self.uncollected_outside = self.pointers = self.strays = 0
        self.outside = {}  # type: dict[int, int]
        self._buffers = {}  # type: dict[int, int]
        self._pending = {}  # type: dict[int, list[int]]

    def build(self, globals_: Sequence[int], others: Sequence[Sequence[int]]) -> None:
        """The roots are numbered in this order: a value for each global, and then the others."""
        blocks: Blocks = self.blocks
        roots = len(globals_) + len(others)
        self._first_buffer = blocks.positions + roots
        capacity = 1 + roots + 2 * blocks.count
        self._nodes, self._cursors = zeros("I", capacity), zeros("I", capacity)
        self.items, self.parents = zeros("I", capacity), zeros("I", capacity)
        self.last_edges, self.captors = zeros("I", capacity), zeros("I", capacity)
        self.edge_sources = zeros("I", 2 * blocks.positions)
        self.earlier_edges = zeros("I", 2 * blocks.positions)
        self.count = 1
        claims = []
        for number, value in enumerate(globals_):
            block: uint32_t = blocks.find(value)
            if block and not self._nodes[self._index(block)]:
                self._nodes[self._index(block)] = _CLAIMED
                claims.append((blocks.positions + number, block))
        for root, block in claims:
            self._search(self._add_node(block, self._add_node(root, 0)))
        for number, values in enumerate(others, len(globals_)):
            self._floor = self._add_node(blocks.positions + number, 0)
            self._list_children(self._floor, values)
            self._search(self._floor)
        self._count_uncollected_buffers()
        self._nodes = self._cursors = None

    def drop_edges(self) -> None:
        self.last_edges = self.edge_sources = self.earlier_edges = None

    def _list_children(self, node: uint32_t, values: Sequence[int]) -> None:
        self._cursors[node] = _LISTED
        found = [self.blocks.find(value) for value in reversed(values)]
        self._pending[node] = [block for block in found if block]

    def _index(self, item: uint32_t) -> uint32_t:
        if item < self.blocks.positions:
            return self.blocks.index(item)
        return self.blocks.count + item - self.blocks.positions

    def _search(self, root: uint32_t) -> cython.void:
        """The way back is in `parents`, so a long list needs no stack."""
        node: uint32_t = root
        while node >= root:
            item: uint32_t = self._next_child(node)
            if not item:
                node = self.parents[node]
                continue
            index: uint32_t = self._index(item)
            known: uint32_t = self._nodes[index]
            if not known:
                node = self._nodes[index] = self._add_node(item, node)
            elif known != _CLAIMED and known >= self._floor and known != node:
                self._add_edge(node, known)

    def _next_child(self, node: uint32_t) -> uint32_t:
        cursor: uint32_t = self._cursors[node]
        if cursor == _DONE:
            return 0
        if cursor == _LISTED:
            if self._pending[node]:
                return self._pending[node].pop()
            del self._pending[node]
            return 0
        blocks: Blocks = self.blocks
        block: uint32_t = self.items[node]
        size: uint32_t = blocks.size(block)
        while cursor < size:
            if cursor and not cursor % _ITEMS_AHEAD:
                self._read_ahead(block, cursor, min(size - cursor, _ITEMS_AHEAD))
            value: uint64_t = blocks.field(block, cursor)
            cursor += 1
            if value & 1 or value - self._statics_start < self._statics_size:
                continue
            self.pointers += 1
            child: uint32_t = blocks.find(value)
            if child:
                self._cursors[node] = cursor if cursor < size else _DONE
                return child
            # OCaml 4 allows pointers to anywhere outside its heap.
            self.strays += value != 0 and (blocks.ocaml_5 or blocks.position(value) != 0)
        return 0

    def _read_ahead(self, array: uint32_t, first: uint32_t, count: uint32_t) -> cython.void:
        """Brings what lies below part of an array into the cache.

        A search in depth waits for each block in turn. In breadth, the waits overlap.
        """
        blocks: Blocks = self.blocks
        queue = cython.declare(uint32_t[512])
        queue[0] = array
        taken: uint32_t = 0
        queued: uint32_t = 1
        index: uint32_t
        while taken < queued:
            block: uint32_t = queue[taken]
            if taken:
                prefetch(cython.address(self._nodes[blocks.index(block)]))
                first, count = 0, min(blocks.size(block), _FIELDS_AHEAD)
            taken += 1
            if blocks.tag(block) < CONTINUATION_TAG and queued + count <= _BLOCKS_AHEAD:
                for index in range(first, first + count):
                    queue[queued] = blocks.position(blocks.field(block, index))
                    blocks.read_ahead(queue[queued])
                    queued += queue[queued] != 0

    def _add_node(self, item: uint32_t, parent: uint32_t) -> uint32_t:
        node: uint32_t = self.count
        self.count += 1
        self.items[node], self.parents[node], self._cursors[node] = item, parent, _DONE
        if item < self.blocks.positions:
            self._open_block(node, item)
        if not node & _PROGRESS_MASK:
            self._progress(self.live)
        return node

    def _open_block(self, node: uint32_t, block: uint32_t) -> cython.void:
        """Counts it, and notes where its children are."""
        blocks: Blocks = self.blocks
        tag: cython.int = blocks.tag(block)
        size: uint64_t = blocks.size(block)
        self.live += 8 * (size + 1)
        if blocks.is_young(block):
            self.live_young += 8 * (size + 1)
            if self.live >> 3 > blocks.positions:
                raise HeapError("its young blocks overlap")
        if tag == CLOSURE_TAG:
            self._cursors[node] = first_captured(blocks, block)
        elif tag == CONTINUATION_TAG and blocks.ocaml_5:
            values, self.outside[block] = self._read_fiber(blocks.field(block, 0) - 1)
            self._list_children(node, values)
        elif tag < ABSTRACT_TAG:
            self._cursors[node] = 0
        elif tag == ABSTRACT_TAG and size > 2:
            # An ephemeron has its data here, and a weak array has none. Neither keeps its keys.
            if blocks.find(blocks.field(block, 1)):
                self._list_children(node, [blocks.field(block, 1)])
        elif self.bigarrays.owns_buffer(block) and self.bigarrays.proxy(block):
            self._cursors[node] = _LISTED
            self._pending[node] = [self._buffer_of(block)]

    def _buffer_of(self, bigarray: uint32_t) -> uint32_t:
        unused = self._first_buffer + len(self._buffers)
        item = self._buffers.setdefault(self.bigarrays.proxy(bigarray), unused)
        self.outside[item] = max(self.outside.get(item, 0), self.bigarrays.buffer_size(bigarray))
        return item

    def _add_edge(self, source: uint32_t, target: uint32_t) -> cython.void:
        last: uint32_t = self.last_edges[target]
        if source == self.parents[target] or (last and source == self.edge_sources[last]):
            return
        self._edges += 1
        if self._edges == self.edge_sources.shape[0]:
            raise HeapError("its stacks hold more values than it has words")
        self.edge_sources[self._edges], self.earlier_edges[self._edges] = source, last
        self.last_edges[target] = self._edges
        # The choice must not depend on the order of the search, or two snapshots would not compare.
        # The linker puts a program's own code before that of its libraries.
        code: uint64_t = self.code_of(source)
        if code and (not self.captors[target] or code < self.code_of(self.captors[target])):
            self.captors[target] = source

    def code_of(self, closure: uint32_t) -> uint64_t:
        """For a node. It is 0 unless that is a closure."""
        block: uint32_t = self.items[closure]
        if not 0 < block < self.blocks.positions or self.blocks.tag(block) != CLOSURE_TAG:
            return 0
        return code_of(self.blocks, block)

    def _count_uncollected_buffers(self) -> None:
        shared = set(self._buffers)
        block: uint32_t
        for block in self.blocks.customs:
            if not self._nodes[self._index(block)] and self.bigarrays.owns_buffer(block):
                proxy: uint64_t = self.bigarrays.proxy(block)
                if not proxy or proxy not in shared:
                    self.uncollected_outside += self.bigarrays.buffer_size(block)
                    shared.add(proxy)
