# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
"""A prefix tree in flat arrays. Stacks share their callers, so this is how all of them are kept."""

import os
from array import array
from typing import Any, TypeAlias

import cython

Column: TypeAlias = "array[int]"
U32s: Any = cython.typedef(cython.uint[::1])
U64s: Any = cython.typedef(cython.ulonglong[::1])


def zeros(typecode: str, count: int) -> Column:
    return array(typecode, [0]) * count


class Tree:
    """Node 0 is the empty path. Every other node has a key and a parent with a lower number.

    `parents`, `keys` and `depths` are indexed by node. They are longer than `size`, and are
    replaced as the tree grows.
    """

    size: int
    parents: Column
    keys: Column
    depths: Column

    def __init__(self) -> None:
        # A guest chooses the keys, so it must not be able to predict which of them collide.
        self._multiplier = int.from_bytes(os.urandom(8), "little") | 1
        self._shift = 64 - 7
        self.size = 1
        self.parents, self.keys, self.depths = zeros("I", 64), zeros("Q", 64), zeros("I", 64)
        self._grow()

    def child(self, parent: cython.uint, key: cython.ulonglong) -> cython.uint:
        """The node below `parent` with this key, which is added if it is new."""
        if parent >= self.size:
            raise IndexError(f"there is no node {parent}")
        # Most nodes come straight after their parent. Those stay out of the hash table, so that
        # following or adding a chain of calls reads memory in order.
        node: cython.uint = parent + 1
        if node < self.size:
            if self._parents[node] == parent and self._keys[node] == key:
                return node
            slot: cython.size_t = self._slot_of(parent, key)
            if self._slots[slot]:
                return self._slots[slot]
            node = self._slots[slot] = self.size
        self._parents[node] = parent
        self._keys[node] = key
        self._depths[node] = self._depths[parent] + 1
        self.size += 1
        if self.size == len(self._parents):
            self._grow()
        return node

    def path(self, node: cython.uint) -> list[int]:
        """The keys from `node` up to the root."""
        if node >= self.size:
            raise IndexError(f"there is no node {node}")
        keys = []
        while node:
            keys.append(self._keys[node])
            node = self._parents[node]
        return keys

    def add_stack(self, stack: bytes) -> cython.uint:
        """The node of a path given as little-endian u64 keys, leaf first."""
        start: cython.p_char = stack
        keys: cython.p_ulonglong = cython.cast(cython.p_ulonglong, start)
        node: cython.uint = 0
        index: cython.Py_ssize_t
        for index in range(len(stack) // 8 - 1, -1, -1):
            node = self.child(node, keys[index])
        return node

    def number(self, keys: U64s) -> Column:
        """Uses the tree as a table: gives each distinct key a number, counting from 1."""
        result = zeros("Q", keys.shape[0])
        numbers: U64s = result
        index: cython.Py_ssize_t
        for index in range(keys.shape[0]):
            numbers[index] = self.child(0, keys[index])
        return result

    def _slot_of(self, parent: cython.uint, key: cython.ulonglong) -> cython.size_t:
        mask: cython.size_t = len(self._slots) - 1
        mixed: cython.ulonglong = key * self._multiplier
        mixed = (mixed ^ (mixed >> 32) ^ parent) * self._multiplier
        slot: cython.size_t = ((mixed ^ (mixed >> 32)) * self._multiplier) >> self._shift
        node: cython.uint = self._slots[slot]
        while node and (self._parents[node] != parent or self._keys[node] != key):
            slot = (slot + 1) & mask
            node = self._slots[slot]
        return slot

    def _grow(self) -> cython.int:
        """Doubles the room. There are two slots for each node, so probes stay short."""
        self._parents = self.parents = self.parents * 2
        self._keys = self.keys = self.keys * 2
        self._depths = self.depths = self.depths * 2
        self._slots = zeros("I", 2 * len(self.parents))
        self._shift -= 1
        node: cython.uint
        for node in range(1, self.size):
            if self._parents[node] != node - 1:
                self._slots[self._slot_of(self._parents[node], self._keys[node])] = node
        return 0
