"""Cuts a guest's endless samples into recordings that each stand alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import BinaryIO, NamedTuple

from agent.recording.facts import Batch, Header, Sample
from agent.recording.modules import Module
from agent.recording.recorder import Recorder

_REMEMBERED_ADDRESSES = 8192


def remembering(module: Module) -> Module:
    """A copy that keeps its answers, since each window asks about the same addresses again."""
    copy = replace(module)
    for method in ("function_at", "line_at"):
        vars(copy)[method] = lru_cache(_REMEMBERED_ADDRESSES)(getattr(module, method))
    return copy


class Opening(NamedTuple):
    """All that a recording needs in order to start at some point of a guest's life."""

    header: Header
    modules: Sequence[Module]
    start: int
    """`header.started` on the host's clock."""


class Piece(NamedTuple):
    """A batch, with what is needed to place it."""

    batch: Batch
    origin: int
    """When its sample times count from, on the host's clock."""
    facts: Sequence[tuple[str, object]] = ()


class Window:
    """One recording, which is `full` at the batch that ends nearest to its `length`."""

    def __init__(self, stream: BinaryIO, opening: Opening, length: int) -> None:
        self.duration = 0
        self.full = False
        self._length = length
        self._start = opening.start
        self._recorder = Recorder(stream, opening.header, opening.modules)

    def add(self, piece: Piece) -> None:
        (samples, tally), shift = piece.batch, piece.origin - self._start
        # Several times faster than `_replace`, and this runs for every sample.
        shifted = [tuple.__new__(Sample, (sample[0] + shift, *sample[1:])) for sample in samples]
        self._recorder.add(Batch(shifted, tally))
        for kind, value in piece.facts:
            self._recorder.add_facts(kind, value)
        self.duration += tally.duration
        self.full = self.duration + tally.duration // 2 >= self._length

    def finish(self) -> None:
        # Reading DWARF for each window would cost more than all the rest.
        self._recorder.finish(lines=False)
