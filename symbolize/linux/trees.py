# cython: language_level=3
# mypy: disable-error-code="attr-defined, has-type"
"""Finds what lies at an address, in the trees that the kernel itself searches for that."""

import cython
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.symbolize.linux.trees import Shape
from cython.cimports.symbolize.unwind.memory import peek

from symbolize.linux.layout import Layout
from symbolize.unwind.memory import Memory

_MAX_DEPTH = cython.declare(cython.int, 40)
_MAX_MAPLE_DEPTH = cython.declare(cython.int, 8)
_MAX_PIVOTS = cython.declare(uint64_t, 32)
# A pointer to a maple node has the node's type in its low byte.
_LEAF = cython.declare(cython.int, 1)
_ARANGE = cython.declare(cython.int, 3)


class Trees:
    """Each search gives the address of a struct, or 0."""

    def __init__(self, layout: Layout) -> None:
        self.at = layout

    def module_region(self, memory: Memory, address: uint64_t) -> uint64_t:
        if not self.at.has_modules:
            return 0
        shape: Shape = Shape(self.at.region_node, self.at.region_start, self.at.region_size, True)
        return self._in_latch_tree(memory, self.at.module_tree, shape, address)

    def bpf_symbol(self, memory: Memory, address: uint64_t) -> uint64_t:
        if not self.at.has_bpf:
            return 0
        shape: Shape = Shape(self.at.bpf_node, self.at.bpf_start, self.at.bpf_end, False)
        return self._in_latch_tree(memory, self.at.bpf_tree, shape, address)

    def vma(self, memory: Memory, mm: uint64_t, address: uint64_t) -> uint64_t:
        """The process may be changing its tree, so the caller must check what it gets."""
        if self.at.has_maple_tree:
            return self._in_maple_tree(memory, peek(memory, mm + self.at.mm_maple_root), address)
        if not self.at.has_vma_tree:
            return 0
        shape: Shape = Shape(self.at.vma_node, self.at.vma_start, self.at.vma_end, False)
        return self._in_tree(memory, peek(memory, mm + self.at.mm_tree_root), shape, address)

    def _in_maple_tree(self, memory: Memory, entry: uint64_t, address: uint64_t) -> uint64_t:
        for _ in range(_MAX_MAPLE_DEPTH):
            node: uint64_t = entry >> 8 << 8
            kind: cython.int = entry >> 3 & 15
            if not (node and _LEAF <= kind <= _ARANGE):
                break
            wide: cython.bint = kind != _ARANGE
            pivots: uint64_t = node + (self.at.range_pivots if wide else self.at.arange_pivots)
            slots: uint64_t = node + (self.at.range_slots if wide else self.at.arange_slots)
            count: uint64_t = self.at.range_count if wide else self.at.arange_count
            index: uint64_t = 0
            # A pivot is the last address of its slot.
            while index < min(count, _MAX_PIVOTS) and peek(memory, pivots + 8 * index) < address:
                index += 1
            entry = peek(memory, slots + 8 * index)
            if kind == _LEAF:
                return entry
        return 0

    def _in_latch_tree(
        self, memory: Memory, tree: uint64_t, shape: Shape, address: uint64_t
    ) -> uint64_t:
        """It has two copies, and the counter at its start says which one is not being changed."""
        copy: uint64_t = peek32(memory, tree) & 1
        shape.node += copy * self.at.tree_node_size
        root: uint64_t = peek(memory, tree + self.at.latch_roots + 8 * copy)
        return self._in_tree(memory, root, shape, address)

    def _in_tree(self, memory: Memory, node: uint64_t, shape: Shape, address: uint64_t) -> uint64_t:
        for _ in range(_MAX_DEPTH):
            if not node:
                break
            owner: uint64_t = node - shape.node
            start: uint64_t = peek(memory, owner + shape.start)
            size: uint64_t = (
                peek32(memory, owner + shape.end)
                if shape.is_sized
                else peek(memory, owner + shape.end) - start
            )
            if address < start:
                node = peek(memory, node + self.at.tree_left)
            elif address - start < size:
                return owner
            else:
                node = peek(memory, node + self.at.tree_right)
        return 0


def peek32(memory: Memory, address: uint64_t) -> cython.uint:
    return peek(memory, address >> 3 << 3) >> 8 * (address & 4)
