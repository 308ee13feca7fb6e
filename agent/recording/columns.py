# cython: language_level=3, wraparound=False
"""Columns of u64, and the forms in which files hold them. Every index is bounds-checked."""

from array import array
from collections.abc import Iterable
from typing import Any

import cython

from agent.recording.tree import Column, Tree, zeros

U8s: Any = cython.typedef(cython.uchar[::1])
U32s: Any = cython.typedef(cython.uint[::1])
U64s: Any = cython.typedef(cython.ulonglong[::1])

MAX_DEPTH = 8192


def pack(columns: Iterable[Column]) -> bytes:
    """Each column as its length and then its numbers, all in LEB128."""
    joined = array("Q")
    for column in columns:
        start = len(joined)
        joined.append(0)
        joined.extend(column if column.typecode == "Q" else iter(column))
        joined[start] = len(joined) - start - 1
    numbers: U64s = joined
    index: cython.Py_ssize_t
    value: cython.ulonglong
    size: cython.Py_ssize_t = numbers.shape[0]
    for index in range(numbers.shape[0]):
        value = numbers[index]
        while value >= 0x80:
            value >>= 7
            size += 1
    result = bytearray(size)
    output: U8s = result
    size = 0
    for index in range(numbers.shape[0]):
        value = numbers[index]
        while value >= 0x80:
            output[size] = (value & 0x7F) | 0x80
            value >>= 7
            size += 1
        output[size] = value
        size += 1
    return bytes(result)


def unpack(data: bytes) -> list[Column]:
    joined = zeros("Q", len(data))
    numbers: U64s = joined
    count: cython.Py_ssize_t = 0
    shift: cython.int = 0
    byte: cython.uchar
    for byte in data:
        numbers[count] |= cython.cast(cython.ulonglong, byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            count += 1
            shift = 0
        elif shift > 63:
            raise ValueError("a number is too long")
    columns: list[Column] = []
    start: cython.Py_ssize_t = 0
    while start < count and len(columns) < 64:
        if numbers[start] >= cython.cast(cython.ulonglong, count - start):
            raise ValueError("a column is longer than its block")
        end: cython.Py_ssize_t = start + 1 + numbers[start]
        columns.append(joined[start + 1 : end])
        start = end
    return columns


def to_steps(column: Column) -> Column:
    """Differences between neighbours, with the sign in the lowest bit."""
    result = array("Q", column)
    numbers: U64s = result
    previous: cython.ulonglong = 0
    step: cython.ulonglong
    index: cython.Py_ssize_t
    for index in range(numbers.shape[0]):
        step = numbers[index] - previous
        previous = numbers[index]
        numbers[index] = ~(step << 1) if step >> 63 else step << 1
    return result


def from_steps(steps: Column, origin: cython.ulonglong) -> Column:
    result = array("Q", steps)
    numbers: U64s = result
    index: cython.Py_ssize_t
    for index in range(numbers.shape[0]):
        origin += ~(numbers[index] >> 1) if numbers[index] & 1 else numbers[index] >> 1
        numbers[index] = origin
    return result


def parent_distances(tree: Tree, first: cython.uint) -> Column:
    """How far back the parent is, for each node from `first` on. Mostly 1."""
    result = zeros("Q", tree.size - first)
    distances: U64s = result
    node: cython.uint
    for node in range(first, tree.size):
        distances[node - first] = node - tree._parents[node]
    return result


def graft(tree: Tree, nodes: Column, distances: U64s, addresses: U64s, keys: U32s) -> None:
    """Adds a file's nodes to `tree`, and appends to `nodes` the number that each has there."""
    first: cython.size_t = len(nodes)
    nodes.extend(zeros("I", distances.shape[0]))
    numbers: U32s = nodes
    index: cython.size_t
    parent: cython.uint
    for index in range(cython.cast(cython.size_t, distances.shape[0])):
        if not (0 < distances[index] <= first + index and addresses[index]):
            raise ValueError("a frame has no caller or no address")
        parent = numbers[first + index - distances[index]]
        if tree._depths[parent] >= MAX_DEPTH:
            raise ValueError(f"a stack is deeper than {MAX_DEPTH} frames")
        numbers[first + index] = tree.child(parent, keys[addresses[index]])


def look_up(table: U32s, indexes: U64s) -> Column:
    result = zeros("I", indexes.shape[0])
    values: U32s = result
    index: cython.Py_ssize_t
    for index in range(indexes.shape[0]):
        values[index] = table[indexes[index]]
    return result
