# cython: language_level=3, wraparound=False
"""Copies a tree of stacks, with other frames or fewer."""

from array import array
from typing import Any

import cython

from agent.recording.tree import Column, Tree, zeros

U32s: Any = cython.typedef(cython.uint[::1])

KEPT, OWNER, CHARGED, GLUE = range(4)
"""What `project` does with a key. One that is CHARGED or GLUE is left out below an OWNER.

Elsewhere GLUE is left out too, unless a stack ends in it.
"""

_LONGEST_CYCLE = cython.declare(cython.uint, 32)


def project(
    source: Tree,
    target: Tree,
    stacks: U32s,
    roots: U32s,
    rules: U32s,
    offsets: U32s,
    replacements: U32s,
    merging_key: cython.ulonglong,
) -> Column:
    """Copies each stack of `source` to below its root in `target`, and gives its node there.

    Key k becomes `replacements[offsets[k]:offsets[k + 1]]`. A run of `merging_key` becomes one.
    """
    owner: cython.uint = OWNER
    charged: cython.uint = CHARGED
    glue: cython.uint = GLUE
    result = zeros("I", stacks.shape[0])
    nodes: U32s = result
    copies: U32s = zeros("I", source.size)
    copied_below: U32s = zeros("I", source.size)
    owned: U32s = zeros("I", source.size)
    pending: U32s = zeros("I", source.size)
    index: cython.Py_ssize_t
    depth: cython.Py_ssize_t
    node: cython.uint
    copy: cython.uint
    offset: cython.uint
    key: cython.ulonglong
    for index in range(stacks.shape[0]):
        node, depth = stacks[index], 0
        while node and copied_below[node] != roots[index] + 1:
            pending[depth] = node
            node, depth = source._parents[node], depth + 1
        copy = copies[node] if node else roots[index]
        while depth:
            depth -= 1
            node = pending[depth]
            key = source._keys[node]
            owned[node] = owned[source._parents[node]] or rules[key] == owner
            if rules[key] != glue and not (rules[key] == charged and owned[node]):
                for offset in range(offsets[key], offsets[key + 1]):
                    key = replacements[offset]
                    if key != merging_key or not copy or target._keys[copy] != key:
                        copy = target.child(copy, key)
            copies[node], copied_below[node] = copy, roots[index] + 1
        key = source._keys[node]
        if node and rules[key] == glue and not owned[node]:
            copy = target.child(copy, replacements[offsets[key]])
        nodes[index] = copy
    return result


def rekey(source: Tree, target: Tree, stacks: Column, keys: Column) -> Column:
    """Copies each stack with `keys[k]` in place of k, and gives its node in `target`."""
    roots, rules = zeros("I", len(stacks)), zeros("I", len(keys))
    offsets = array("I", range(len(keys) + 1))
    return project(source, target, stacks, roots, rules, offsets, keys, len(keys) << 32)


def fold_recursion(
    source: Tree, target: Tree, keys: U32s, uncounted: U32s
) -> tuple[Column, Column]:
    """Copies each node with its entry in `keys`, and frames that repeat those above them once.

    It gives each node's copy, and for each copy the most times that one stack passes through it.
    A run of a key that is `uncounted` is one pass.
    """
    result, most = zeros("I", source.size), array("I", [1]) * source.size
    copies: U32s = result
    most_passes: U32s = most
    passes: U32s = array("I", most)
    node: cython.uint
    for node in range(1, source.size):
        earlier: cython.uint = source._parents[node]
        above: cython.uint = copies[earlier]
        copy: cython.uint = _end_of_same_cycle(target, above, keys[node])
        copies[node] = copy or target.child(above, keys[node])
        if copy:
            while copies[earlier] != copy:
                earlier = source._parents[earlier]
            passes[node] = passes[earlier] + (copy != above or not uncounted[keys[node]])
            most_passes[copy] = max(most_passes[copy], passes[node])
    return result, most[: target.size]


@cython.cfunc
def _end_of_same_cycle(tree: Tree, above: cython.uint, key: cython.ulonglong) -> cython.uint:
    """If `key` below `above` completes a second turn of a cycle, the node that ends the first."""
    end: cython.uint = above
    length: cython.uint = 1
    while end and length <= _LONGEST_CYCLE:
        if tree._keys[end] == key:
            earlier: cython.uint = tree._parents[end]
            later: cython.uint = above
            while later != end and earlier and tree._keys[earlier] == tree._keys[later]:
                earlier, later = tree._parents[earlier], tree._parents[later]
            if later == end:
                return end
        end, length = tree._parents[end], length + 1
    return 0
