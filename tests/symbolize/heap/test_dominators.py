"""The dominators agree with their definition, also where simple algorithms take quadratic time."""

from array import array
from random import Random

import pytest

from symbolize.ocaml.heap.dominators import dominators


def solve(parents, edges):
    """`parents` is a tree in depth-first order, and `edges` has the rest as (source, target)."""
    last, sources, earlier = array("I", [0] * len(parents)), array("I", [0]), array("I", [0])
    for source, target in edges:
        sources.append(source)
        earlier.append(last[target])
        last[target] = len(sources) - 1
    return list(dominators(len(parents), array("I", parents), last, sources, earlier))


def search(successors):
    numbers, parents, edges = {0: 0}, [0], []

    def visit(node):
        for child in successors[node]:
            if child in numbers:
                edges.append((numbers[node], numbers[child]))
            else:
                numbers[child] = len(parents)
                parents.append(numbers[node])
                visit(child)

    visit(0)
    return parents, [(source, target) for source, target in edges if target not in (0, source)]


def by_definition(parents, edges):
    edges = [*edges, *((parent, node) for node, parent in enumerate(parents))]
    result = [0] * len(parents)
    for removed in range(1, len(parents)):
        reached = {0}
        while more := {to for at, to in edges if at in reached and to != removed} - reached:
            reached |= more
        for node in set(range(len(parents))) - reached - {removed}:
            result[node] = removed
    return result


def test_random_graphs():
    for seed in range(300):
        random = Random(seed)
        count = random.randrange(2, 30)
        successors = [random.choices(range(count), k=random.randint(1, 3)) for _ in range(count)]
        graph = search(successors)
        assert solve(*graph) == by_definition(*graph), seed


@pytest.mark.timeout(60)
def test_many_blocks_that_both_ends_of_a_long_list_point_to():
    length = 200_000
    parents = [0, *range(length), *[length] * length]
    edges = [(1, leaf) for leaf in range(length + 1, 2 * length + 1)]
    assert solve(parents, edges) == [0, *range(length), *[1] * length]
