"""Bounds the stacks of a profile, and yet counts every sample in the function that it was in."""

from array import array
from collections import Counter

from agent.profile import column_ops
from agent.recording.code import Function
from agent.recording.tree import Column, Tree, zeros

RARE_CALLS = Function("[rare calls]")
RARE_ADDRESSES = Function("[rare addresses]")


def merge_rare(
    tree: Tree, stacks: Column, counts: Column, marker: int, limit: int
) -> tuple[Tree, Column]:
    """A tree of at most `limit` nodes, if the leaves allow, and each stack's node in it.

    A rare stack keeps the callers that it shares with common ones, and its leaf. The key `marker`
    stands for the frames between.
    """
    totals = column_ops.accumulate(tree, column_ops.sum_by(stacks, counts, tree.size))
    frequencies = Counter(totals[1 : tree.size])
    room = limit // 2
    while True:
        merged, nodes = _merge(tree, stacks, totals, _most_that_is_rare(frequencies, room), marker)
        if merged.size <= limit or not room:
            return merged, nodes
        room //= 4


def _most_that_is_rare(frequencies: Counter[int], room: int) -> int:
    """The least count of samples that no more than `room` nodes exceed."""
    for total in sorted(frequencies, reverse=True):
        room -= frequencies[total]
        if room < 0:
            return total
    return 0


def _merge(
    tree: Tree, stacks: Column, totals: Column, rare: int, marker: int
) -> tuple[Tree, Column]:
    merged, parents, keys = Tree(), tree.parents, tree.keys
    # For each node, the copy of the innermost common node on its path.
    common = zeros("I", tree.size)
    for node in range(1, tree.size):
        above = common[parents[node]]
        common[node] = merged.child(above, keys[node]) if totals[node] > rare else above
    copies = array("I", common)
    for node in sorted(set(stacks)):
        if node and totals[node] <= rare:
            above, parent = common[node], parents[node]
            hides_frames = parent and totals[parent] <= rare
            if hides_frames and not (above and merged.keys[above] == marker):
                above = merged.child(above, marker)
            copies[node] = merged.child(above, keys[node])
    return merged, column_ops.take(copies, stacks)
