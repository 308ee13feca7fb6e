"""A table of the most recent samples, kept up to date batch by batch."""

from array import array
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from agent.profile import column_ops
from agent.profile.numbering import Numbering
from agent.profile.tables import Entry, Table, merged, ranked
from agent.profile.view import Frame, frames_of, root_frame, root_names
from agent.recording.await_stacks import AwaitStacks
from agent.recording.code import Location
from agent.recording.facts import CPU_TIME, Batch, Sample, Tally
from agent.recording.modules import Module
from agent.recording.tree import Tree
from symbolize.module_map import ModuleMap
from symbolize.ocaml.roles import is_glue

_CACHED_ADDRESSES = 50_000
# Each drawing adds up every bucket, so a long span gets longer buckets and not more of them.
_MAX_BUCKETS = 100


@dataclass
class _Bucket:
    """Consecutive batches, which expire together."""

    tally: Tally = field(default_factory=Tally)
    idle_time: int = 0
    entries: list[Entry] = field(default_factory=list)


class LiveTotals:
    """Covers the last `span` nanoseconds, so its memory is bounded."""

    def __init__(self, modules: Iterable[Module], span: int, awaited: bool = False) -> None:
        self._modules = ModuleMap(modules)
        self._await_stacks = AwaitStacks(self._modules) if awaited else None
        self._span = span
        self._buckets: deque[_Bucket] = deque()
        self._frame_at = lru_cache(_CACHED_ADDRESSES)(self._find_frame)

    def add_module(self, module: Module) -> None:
        self._modules.add(module)
        self._frame_at.cache_clear()

    def add(self, batch: Batch) -> None:
        if not self._buckets or self._buckets[-1].tally.duration * _MAX_BUCKETS >= self._span:
            self._buckets.append(_Bucket())
        bucket = self._buckets[-1]
        if busy := [sample for sample in batch.samples if not sample.idle]:
            entries = self._table(busy).entries()
            bucket.entries = merged(bucket.entries + entries) if bucket.entries else entries
        bucket.tally += batch.tally
        bucket.idle_time += sum(sample.weight for sample in batch.samples if sample.idle)
        while sum(each.tally.duration for each in list(self._buckets)[1:]) >= self._span:
            self._buckets.popleft()

    def entries(self, sort: str = "self") -> list[Entry]:
        """Heaviest first. Their self figures add up to the whole."""
        return ranked(merged(entry for bucket in self._buckets for entry in bucket.entries), sort)

    @property
    def tally(self) -> Tally:
        return sum((bucket.tally for bucket in self._buckets), Tally())

    @property
    def idle_time(self) -> int:
        return sum(bucket.idle_time for bucket in self._buckets)

    def _table(self, samples: list[Sample]) -> Table:
        frames, tree, stacks = Numbering[Frame](), Tree(), array("I")
        for sample in samples:
            keys = array("Q", map(frames.__getitem__, self._frames(sample)))
            stacks.append(tree.add_stack(keys.tobytes()))
        counts, weights = array("Q", [1]) * len(samples), array("Q", [s.weight for s in samples])
        own = [column_ops.sum_by(stacks, column, tree.size) for column in (counts, weights)]
        return Table(CPU_TIME, list(frames), tree, own)

    def _frames(self, sample: Sample) -> list[Frame]:
        """A sample's stack as reports show it, leaf first."""
        stack, end = sample.stack, sample.end
        if self._await_stacks and sample.waiters:
            stack, end = self._await_stacks.of(sample), sample.waiters.end
        found = list(map(self._frame_at, array("Q", stack)))
        roots = root_names(sample.idle, end, found[-1][0] if found else None)
        shown = [f for depth, (_, f) in enumerate(found) if not (depth and is_glue(f.function))]
        return shown + [root_frame(name) for name in reversed(roots)]

    def _find_frame(self, address: int) -> tuple[Location, Frame]:
        module = self._modules.at(address)
        location = module.locate(address) if module else Location(address)
        return location, frames_of(location, lines=False, fold_lwt=False)[0]
