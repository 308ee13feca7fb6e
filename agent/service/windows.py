"""Cuts a guest's endless samples into recordings that each stand alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import BinaryIO, NamedTuple

from agent.recording.facts import Batch, Header, Sample
from agent.recording.modules import Module
from agent.recording.recorder import Recorder

_CACHED_ADDRESSES = 8192

Facts = Sequence[tuple[str, object]]


def with_cache(module: Module) -> Module:
    """A copy that keeps its answers, since each window asks about the same addresses again."""
    copy = replace(module)
    for method in ("function_at", "line_at"):
        vars(copy)[method] = lru_cache(_CACHED_ADDRESSES)(getattr(module, method))
    return copy


class WindowStart(NamedTuple):
    """All that a recording needs in order to start at some point of a capture."""

    header: Header
    modules: Sequence[Module]
    """More may be added to it later."""
    offset: int
    """`header.started` in the time of the capture's samples."""


class Window:
    """One recording, which is `full` at the batch that ends nearest to its `length`."""

    def __init__(self, stream: BinaryIO, start: WindowStart, length: int) -> None:
        self.duration = 0
        self.full = False
        self._length = length
        self._offset = start.offset
        self._modules, self._module_count = start.modules, len(start.modules)
        self._recorder = Recorder(stream, start.header, start.modules)

    def add(self, batch: Batch, facts: Facts) -> None:
        (samples, tally), offset = batch, self._offset
        # Several times faster than `_replace`, and this runs for every sample.
        shifted = [tuple.__new__(Sample, (sample[0] - offset, *sample[1:])) for sample in samples]
        for module in self._modules[self._module_count :]:
            self._recorder.add_module(module)
            self._module_count += 1
        for kind, value in facts:
            self._recorder.add_facts(kind, value)
        self._recorder.add(Batch(shifted, tally))
        self.duration += tally.duration
        self.full = self.duration + tally.duration // 2 >= self._length

    def finish(self) -> None:
        # Reading DWARF for each window would cost more than all the rest.
        self._recorder.finish(lines=False)
