# cython: language_level=3, wraparound=False
"""The loops that run once for each sample or each node of a tree. None of them recurses."""

from array import array
from typing import Any

import cython

from agent.recording.tree import Column, Tree, zeros

U32s: Any = cython.typedef(cython.uint[::1])
U64s: Any = cython.typedef(cython.ulonglong[::1])


def sorting_order(values: U64s) -> Column | None:
    """The indexes of the values in stable sorted order, or None if they are sorted already."""
    count: cython.size_t = values.shape[0]
    index: cython.size_t = 1
    while index < count and values[index - 1] <= values[index]:
        index += 1
    if index >= count:
        return None
    result, spare = array("I", range(count)), zeros("I", count)
    width: cython.size_t = 1
    while width < count:
        _merge_pairs(values, result, spare, width)
        result, spare = spare, result
        width *= 2
    return result


@cython.cfunc
def _merge_pairs(values: U64s, source: U32s, target: U32s, width: cython.size_t) -> cython.void:
    count: cython.size_t = values.shape[0]
    left: cython.size_t
    right: cython.size_t = 0
    index: cython.size_t
    while right < count:
        left = right
        middle: cython.size_t = min(left + width, count)
        end: cython.size_t = min(middle + width, count)
        right = middle
        for index in range(left, end):
            if left < middle and (right == end or values[source[left]] <= values[source[right]]):
                target[index] = source[left]
                left += 1
            else:
                target[index] = source[right]
                right += 1


def take(column: Column, indexes: U32s) -> Column:
    """`column[i]` for each index, from a column of u32 or u64."""
    result = zeros(column.typecode, indexes.shape[0])
    index: cython.Py_ssize_t
    if column.typecode == "Q":
        wide_source: U64s = column
        wide_target: U64s = result
        for index in range(indexes.shape[0]):
            wide_target[index] = wide_source[indexes[index]]
    else:
        source: U32s = column
        target: U32s = result
        for index in range(indexes.shape[0]):
            target[index] = source[indexes[index]]
    return result


def where(groups: U32s, wanted: U32s) -> Column:
    """The indexes whose group is wanted."""
    result = zeros("I", groups.shape[0])
    indexes: U32s = result
    count: cython.Py_ssize_t = 0
    index: cython.Py_ssize_t
    for index in range(groups.shape[0]):
        if wanted[groups[index]]:
            indexes[count] = index
            count += 1
    return result[:count]


def at_least(values: U64s, minimum: cython.ulonglong) -> Column:
    """The indexes at which the values reach the minimum."""
    result = array("I")
    index: cython.Py_ssize_t
    for index in range(values.shape[0]):
        if values[index] >= minimum:
            result.append(index)
    return result


def sum_by(groups: U32s, values: U64s, size: int) -> Column:
    """The sum of the values in each group."""
    result = zeros("Q", size)
    sums: U64s = result
    index: cython.Py_ssize_t
    for index in range(groups.shape[0]):
        sums[groups[index]] += values[index]
    return result


def inherit(tree: Tree, by_key: U32s, from_root: cython.bint = False) -> Column:
    """For each node, the value of the innermost key on its path that has one other than 0.

    With `from_root`, it is that of the outermost.
    """
    result = zeros("I", tree.size)
    values: U32s = result
    node: cython.uint
    for node in range(1, tree.size):
        own: cython.uint = by_key[tree._keys[node]]
        above: cython.uint = values[tree._parents[node]]
        values[node] = (above or own) if from_root else (own or above)
    return result


def accumulate(tree: Tree, own: Column) -> Column:
    """For each node, its own value plus those of all the nodes below it."""
    result = array("Q", own)
    totals: U64s = result
    node: cython.uint
    for node in range(tree.size - 1, 0, -1):
        totals[tree._parents[node]] += totals[node]
    return result


def preorder(tree: Tree) -> Column:
    """The nodes, each straight before all those below it."""
    sizes: U64s = accumulate(tree, array("Q", [1]) * tree.size)
    result = zeros("I", tree.size)
    order: U32s = result
    next_free: U32s = zeros("I", tree.size)
    next_free[0] = 1
    node: cython.uint
    position: cython.uint
    for node in range(1, tree.size):
        position = next_free[tree._parents[node]]
        next_free[tree._parents[node]] += sizes[node]
        next_free[node] = position + 1
        order[position] = node
    return result


def outermost(tree: Tree, groups: U32s, size: int) -> Column:
    """The nodes that have no node of the same group above them, as recursive calls have."""
    order: U32s = preorder(tree)
    sizes: U64s = accumulate(tree, array("Q", [1]) * tree.size)
    covered_until: U32s = zeros("I", size)
    result = zeros("I", tree.size)
    nodes: U32s = result
    count: cython.uint = 0
    position: cython.uint
    node: cython.uint
    for position in range(1, tree.size):
        node = order[position]
        if position >= covered_until[groups[node]]:
            covered_until[groups[node]] = position + sizes[node]
            nodes[count] = node
            count += 1
    return result[:count]


def number_pairs(table: Tree, firsts: U32s, seconds: U32s) -> Column:
    """A node of `table` for each pair, whose key is the first shifted 32 bits, and the second."""
    result = zeros("I", firsts.shape[0])
    numbers: U32s = result
    index: cython.Py_ssize_t
    for index in range(firsts.shape[0]):
        high: cython.ulonglong = firsts[index]
        numbers[index] = table.child(0, high << 32 | seconds[index])
    return result


def split_pairs(column: Column) -> tuple[Column, Column]:
    """The high and the low 32 bits of each u64."""
    words = array("I", column.tobytes())
    return words[1::2], words[::2]


def node_keys(tree: Tree) -> Column:
    """The key of each node, for a tree whose keys fit in 32 bits."""
    return split_pairs(tree.keys[: tree.size])[1]


def quantize(values: U64s, origin: cython.ulonglong, step: cython.ulonglong) -> Column:
    """The number of whole steps from `origin` to each value."""
    result = zeros("I", values.shape[0])
    steps: U32s = result
    index: cython.Py_ssize_t
    for index in range(values.shape[0]):
        steps[index] = (max(values[index], origin) - origin) // step
    return result


def number_rows(paths: Tree, numbers: Tree, columns: tuple[Column, ...]) -> Column:
    """Numbers each distinct row of u32 and u64 columns, from 0.

    Key `number + 1` of `numbers` is the node of `paths` whose path is that row.
    """
    result = zeros("I", len(columns[0]))
    nodes: U32s = result
    index: cython.Py_ssize_t
    for column in columns:
        if column.typecode == "Q":
            wide: U64s = column
            for index in range(nodes.shape[0]):
                nodes[index] = paths.child(nodes[index], wide[index])
        else:
            narrow: U32s = column
            for index in range(nodes.shape[0]):
                nodes[index] = paths.child(nodes[index], narrow[index])
    for index in range(nodes.shape[0]):
        nodes[index] = numbers.child(0, nodes[index]) - 1
    return result


def scaled(values: U64s, groups: U32s, wanted: U32s, factor: cython.double) -> Column:
    """The values, of which those in a wanted group are multiplied."""
    result = zeros("Q", values.shape[0])
    products: U64s = result
    index: cython.Py_ssize_t
    for index in range(values.shape[0]):
        products[index] = values[index]
        if wanted[groups[index]]:
            products[index] = cython.cast(cython.ulonglong, min(values[index] * factor + 0.5, 1e19))
    return result


def squares(values: U64s, divisor: cython.double) -> Column:
    """Each value squared, divided and rounded up. With the largest as divisor, none grows."""
    result = zeros("Q", values.shape[0])
    squared: U64s = result
    index: cython.Py_ssize_t
    for index in range(values.shape[0]):
        squared[index] = cython.cast(
            cython.ulonglong, values[index] / divisor * values[index] + 0.99
        )
    return result
