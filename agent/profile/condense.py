"""Keeps a profile of any length small, by merging like samples that are close in time."""

from array import array
from itertools import count

from agent.profile import loops
from agent.profile.model import Context, Samples
from agent.profile.numbering import Numbering
from agent.recording.tree import Column, Tree

MOST_ROWS = 100_000

_MOST_SLICES, _FEWEST_SLICES = 300, 20

RepeatedContexts = Numbering[tuple[Context, int]]
"""Each with the number of samples that a row in it stands for."""


class Condenser:
    """Counts and weights stay exact. Times are rounded down to the start of a slice."""

    def __init__(self) -> None:
        self.slice_length = 0
        self._room = MOST_ROWS

    def shrink(self, samples: Samples, contexts: RepeatedContexts, origin: int) -> Samples:
        if len(samples.times) <= self._room:
            return samples
        span = max(samples.times) - origin
        # Each length is a multiple of the one before, so that slices merge whole.
        for length in (digit * 10**power for power in count(6) for digit in (1, 5)):
            if length >= max(self.slice_length, span // _MOST_SLICES):
                self.slice_length = length
                samples = _merge(samples, contexts, origin, length)
                if len(samples.times) <= MOST_ROWS // 2 or span // length < 5 * _FEWEST_SLICES:
                    break
        self._room = max(MOST_ROWS, 2 * len(samples.times))
        return samples


def _merge(samples: Samples, contexts: RepeatedContexts, origin: int, length: int) -> Samples:
    known = list(contexts)
    singles = array("I", [contexts[context, 1] for context, _ in known])
    repeats = loops.take(array("Q", [number for _, number in known]), samples.contexts)
    plain = samples._replace(contexts=loops.take(singles, samples.contexts))
    stacks, slices, plain_contexts, counts, weights = cells(plain, repeats, origin, length)
    pairs = Tree()
    pair_of_cell = loops.pair_up(pairs, plain_contexts, array("I", counts))
    known = list(contexts)
    merged = [
        contexts[known[context][0], number]
        for context, number in zip(*loops.halves(pairs.keys[1 : pairs.size]), strict=True)
    ]
    times = array("Q", [origin + number * length for number in slices])
    return Samples(times, weights, loops.take(array("I", [0, *merged]), pair_of_cell), stacks)


def cells(samples: Samples, counts: Column, origin: int, length: int) -> list[Column]:
    """Adds up the samples that have the same stack, slice of time and context.

    The columns are those three, then the number of samples and their weight.
    """
    places, table = Tree(), Tree()
    slices = loops.quantize(samples.times, origin, length)
    place_of_sample = loops.pair_up(places, slices, samples.contexts)
    cell_of_sample = loops.pair_up(table, place_of_sample, samples.stacks)
    sums = [loops.add_up(cell_of_sample, c, table.size)[1:] for c in (counts, samples.weights)]
    place_of_cell, stacks = loops.halves(table.keys[1 : table.size])
    return [stacks, *loops.halves(loops.take(places.keys, place_of_cell)), *sums]
