# cython: language_level=3
# mypy: disable-error-code="attr-defined"
"""Recognises the parts of common containers. Values have no types, so it goes by their shapes.

    list          a cell of (head, tail)
    Hashtbl       (size, buckets, seed, initial size), an array, and cells of (key, data, next)
    Map, Set      nodes of (left, key, data, right, height), or the same without data
    Queue         (length, first, last), and cells of (content, next)
    Lwt_dllist    a ring of (previous, next, data, active)
    Lwt promise   a block of one field, whose tag is 2 while it points to four kinds of callback

Each test looks at a few blocks only.
"""

import cython
from cython.cimports.libc.stdint import uint32_t, uint64_t
from cython.cimports.symbolize.ocaml.heap.blocks import FLOAT_ARRAY_TAG
from cython.cimports.symbolize.ocaml.heap.shapes import Part

from symbolize.ocaml.heap.blocks import Blocks

_EMPTY = cython.declare(uint64_t, 1)  # the first constant constructor
_SHORTEST_LIST = cython.declare(cython.int, 4)  # anything shorter may be nested pairs
_SHORTEST_ARRAY = cython.declare(uint32_t, 128)  # anything shorter may be a record or a module
_BUCKETS_EXAMINED = cython.declare(uint32_t, 8)
_PENDING_TAG = cython.declare(cython.int, 2)


def part_of(blocks: Blocks, block: uint32_t, parent: uint32_t, parents_part: Part) -> Part:
    """`parent` is what points to the block."""
    tag: cython.int = blocks.tag(block)
    size: uint32_t = blocks.size(block)
    if is_pending_promise(blocks, block):
        return Part.PROMISE
    if parents_part in (Part.PROMISE, Part.PROMISE_STATE) and tag <= _PENDING_TAG:
        return Part.PROMISE_STATE
    if tag:
        return Part.ARRAY if tag == FLOAT_ARRAY_TAG and size >= _SHORTEST_ARRAY else Part.NO_PART
    part: Part = _continued(blocks, block, parent, parents_part)
    if part:
        return part
    if size == 2:
        return Part.LIST_CELL if _starts_list(blocks, block) else Part.NO_PART
    if size == 3:
        return Part.QUEUE if _is_queue(blocks, block) else Part.NO_PART
    if size in (4, 5) and _is_tree(blocks, block, size):
        return Part.SET_NODE if size == 4 else Part.MAP_NODE
    if size == 4 and _is_table(blocks, block):
        return Part.TABLE
    if size == 4 and _is_in_ring(blocks, block):
        return Part.RING_NODE
    return Part.ARRAY if size >= _SHORTEST_ARRAY else Part.NO_PART


def is_pending_promise(blocks: Blocks, block: uint32_t) -> cython.bint:
    if not _is_record(blocks, block, 1):
        return False
    state: uint32_t = _child(blocks, block, 0)
    if not state or blocks.tag(state) != _PENDING_TAG or blocks.size(state) != 1:
        return False
    callbacks: uint32_t = _child(blocks, state, 0)
    return _is_record(blocks, callbacks, 4) and blocks.field(callbacks, 3) & 1


@cython.cfunc
@cython.exceptval(check=False)
def _continued(blocks: Blocks, block: uint32_t, parent: uint32_t, part: Part) -> Part:
    """What the block is in the container that its parent is part of, if anything."""
    size: uint32_t = blocks.size(block)
    linked: cython.bint = False
    if part in (Part.LIST_CELL, Part.QUEUE_CELL, Part.QUEUE):
        linked = size == 2 and _child(blocks, parent, 1) == block
        part = Part.QUEUE_CELL if part == Part.QUEUE else part
    elif part in (Part.MAP_NODE, Part.SET_NODE) and size == blocks.size(parent):
        linked = _child(blocks, parent, 0) == block or _child(blocks, parent, size - 2) == block
    elif part == Part.TABLE:
        return Part.BUCKETS
    elif part in (Part.BUCKETS, Part.BUCKET):
        linked = size == 3 and (part == Part.BUCKETS or _child(blocks, parent, 2) == block)
        part = Part.BUCKET
    return part if linked else Part.NO_PART


@cython.cfunc
@cython.exceptval(check=False)
def _starts_list(blocks: Blocks, cell: uint32_t) -> cython.bint:
    first: uint32_t = cell
    _length: cython.int
    for _length in range(1, _SHORTEST_LIST):
        cell = _child(blocks, cell, 1)
        if cell == first or not _is_record(blocks, cell, 2):
            return False
    return True


@cython.cfunc
@cython.exceptval(check=False)
def _is_queue(blocks: Blocks, block: uint32_t) -> cython.bint:
    if not blocks.field(block, 0) & 1:
        return False
    first: uint32_t = _child(blocks, block, 1)
    last: uint32_t = _child(blocks, block, 2)
    if not _is_record(blocks, first, 2) or not _is_record(blocks, last, 2):
        return False
    # A record of a number and two lists, the second of one item, must not pass.
    length: uint64_t = blocks.field(block, 0) >> 1
    steps: uint64_t = 1
    while steps < min(length, _SHORTEST_LIST) and _is_record(blocks, first, 2) and first != last:
        first = _child(blocks, first, 1)
        steps += 1
    reaches_last: cython.bint = first == last if length <= _SHORTEST_LIST else first != 0
    return length and reaches_last and blocks.field(last, 1) == _EMPTY


@cython.cfunc
@cython.exceptval(check=False)
def _is_tree(blocks: Blocks, node: uint32_t, size: uint32_t) -> cython.bint:
    """A leaf is not enough to tell by."""
    height: uint64_t = blocks.field(node, size - 1)
    if not height & 1 or height >> 1 < 2:
        return False
    left: uint64_t = _height(blocks, blocks.field(node, 0), size)
    right: uint64_t = _height(blocks, blocks.field(node, size - 2), size)
    return height >> 1 == max(left, right) + 1


@cython.cfunc
@cython.exceptval(check=False)
def _height(blocks: Blocks, tree: uint64_t, size: uint32_t) -> uint64_t:
    """For what is not a tree, it is more than any number in a field."""
    if tree == _EMPTY:
        return 0
    node: uint32_t = blocks.find(tree)
    if not _is_record(blocks, node, size) or not blocks.field(node, size - 1) & 1:
        return cython.cast(uint64_t, 1) << 63
    return blocks.field(node, size - 1) >> 1


@cython.cfunc
@cython.exceptval(check=False)
def _is_table(blocks: Blocks, block: uint32_t) -> cython.bint:
    if not blocks.field(block, 0) & blocks.field(block, 2) & blocks.field(block, 3) & 1:
        return False
    buckets: uint32_t = _child(blocks, block, 1)
    if not buckets or blocks.tag(buckets):
        return False
    count: uint32_t = blocks.size(buckets)
    # It is negative during a traversal.
    initial: uint64_t = abs(cython.cast(cython.longlong, blocks.field(block, 3)) >> 1)
    if count & (count - 1) or initial & (initial - 1) or not _BUCKETS_EXAMINED <= initial <= count:
        return False
    index: uint32_t
    for index in range(_BUCKETS_EXAMINED):
        bucket: uint64_t = blocks.field(buckets, index)
        if bucket != _EMPTY and not _is_record(blocks, blocks.find(bucket), 3):
            return False
    return True


@cython.cfunc
@cython.exceptval(check=False)
def _is_in_ring(blocks: Blocks, node: uint32_t) -> cython.bint:
    following: uint32_t = _child(blocks, node, 1)
    previous: uint32_t = _child(blocks, node, 0)
    if not following or not previous or blocks.size(previous) < 2:
        return False
    return _child(blocks, following, 0) == node and _child(blocks, previous, 1) == node


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_record(blocks: Blocks, block: uint32_t, size: uint32_t) -> cython.bint:
    return block and blocks.size(block) == size and not blocks.tag(block)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _child(blocks: Blocks, block: uint32_t, index: uint32_t) -> uint32_t:
    return blocks.find(blocks.field(block, index))
