"""Keeps a profile of any length small, by merging equal samples that are close in time."""

from array import array
from itertools import count

from agent.profile import column_ops
from agent.profile.model import Context, Samples
from agent.profile.numbering import Numbering
from agent.recording.tree import Column, Tree

MAX_ROWS = 100_000

_MAX_SLICES, _MIN_SLICES = 300, 20

RepeatedContexts = Numbering[tuple[Context, int]]
"""Each with the number of samples that a row in it stands for."""


class Condenser:
    """Counts and weights stay exact. Times are rounded down to the start of a slice."""

    def __init__(self) -> None:
        self.slice_length = 0
        self._row_limit = MAX_ROWS

    def shrink(self, samples: Samples, contexts: RepeatedContexts, origin: int) -> Samples:
        if len(samples.times) <= self._row_limit:
            return samples
        span = max(samples.times) - origin
        # Each length is a multiple of the one before, so that slices merge whole.
        for length in (digit * 10**power for power in count(6) for digit in (1, 5)):
            if length >= max(self.slice_length, span // _MAX_SLICES):
                self.slice_length = length
                samples = _merge(samples, contexts, origin, length)
                if len(samples.times) <= MAX_ROWS // 2 or span // length < 5 * _MIN_SLICES:
                    break
        self._row_limit = max(MAX_ROWS, 2 * len(samples.times))
        return samples


def _merge(samples: Samples, contexts: RepeatedContexts, origin: int, length: int) -> Samples:
    known = list(contexts)
    singles = array("I", [contexts[context, 1] for context, _ in known])
    repeats = column_ops.take(array("Q", [number for _, number in known]), samples.contexts)
    plain = samples._replace(contexts=column_ops.take(singles, samples.contexts))
    stacks, slices, plain_contexts, counts, weights = cells(plain, repeats, origin, length)
    pairs = Tree()
    pair_of_cell = column_ops.number_pairs(pairs, plain_contexts, array("I", counts))
    known = list(contexts)
    merged = [
        contexts[known[context][0], number]
        for context, number in zip(*column_ops.split_pairs(pairs.keys[1 : pairs.size]), strict=True)
    ]
    times = array("Q", [origin + number * length for number in slices])
    return Samples(times, weights, column_ops.take(array("I", [0, *merged]), pair_of_cell), stacks)


def cells(samples: Samples, counts: Column, origin: int, length: int) -> list[Column]:
    """Adds up the samples that have the same stack, slice of time and context.

    The columns are those three, then the number of samples and their weight.
    """
    places, table = Tree(), Tree()
    slices = column_ops.quantize(samples.times, origin, length)
    place_of_sample = column_ops.number_pairs(places, slices, samples.contexts)
    cell_of_sample = column_ops.number_pairs(table, place_of_sample, samples.stacks)
    sums = [column_ops.sum_by(cell_of_sample, c, table.size)[1:] for c in (counts, samples.weights)]
    place_of_cell, stacks = column_ops.split_pairs(table.keys[1 : table.size])
    return [stacks, *column_ops.split_pairs(column_ops.take(places.keys, place_of_cell)), *sums]
