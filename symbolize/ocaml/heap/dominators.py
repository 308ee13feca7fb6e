# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
"""Finds each node's immediate dominator: the last node that every path to it goes through.

This is Georgiadis's Semi-NCA. Both of its phases take logarithmic time a node here, whatever the
graph, and neither recurses.
"""

import cython
from cython.cimports.libc.stdint import uint32_t

from symbolize.ocaml.heap.columns import zeros


def dominators(
    count: uint32_t,
    parents: uint32_t[::1],
    last_edges: uint32_t[::1],
    edge_sources: uint32_t[::1],
    earlier_edges: uint32_t[::1],
) -> uint32_t[::1]:
    """The graph is given as `Graph` has it. To save memory, the result replaces `last_edges`."""
    result: uint32_t[::1] = last_edges
    ancestors: uint32_t[::1] = zeros("I", count)
    lowest: uint32_t[::1] = zeros("I", count)  # semidominator, from a node to below its ancestor
    node: uint32_t
    at: uint32_t
    for node in range(count - 1, 0, -1):
        semi: uint32_t = parents[node]
        edge: uint32_t = last_edges[node]
        while edge:
            at = edge_sources[edge]
            while at > node:
                above: uint32_t = ancestors[at]
                if above > node:  # halves the path
                    lowest[at] = min(lowest[at], lowest[above])
                    ancestors[at] = ancestors[above]
                semi = min(semi, lowest[at])
                at = ancestors[at]
            if edge_sources[edge] < node:
                semi = min(semi, at)
            edge = earlier_edges[edge]
        result[node] = lowest[node] = semi
        ancestors[node] = parents[node]

    # Each node's jump goes up by a length from Myers's skew-binary scheme.
    jumps: uint32_t[::1] = ancestors
    depths: uint32_t[::1] = lowest
    for node in range(1, count):
        at = parents[node]
        while at > result[node]:
            at = jumps[at] if jumps[at] >= result[node] else result[at]
        result[node] = at
        depths[node] = depths[at] + 1
        jump: uint32_t = jumps[at]
        even: cython.bint = depths[at] - depths[jump] == depths[jump] - depths[jumps[jump]]
        jumps[node] = jumps[jump] if even else at
    return result
