"""Running totals by function, straight from batches of samples."""

from array import array
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from agent.profile.tables import Entry, ranked
from agent.profile.view import Frame, frames_of, root_names
from agent.recording.code import Location
from agent.recording.facts import Batch, Sample, Tally
from agent.recording.modules import Module
from symbolize.module_map import ModuleMap

_CACHED_ADDRESSES = 50_000
# Each drawing adds up every part, so a long window gets longer parts and not more of them.
_MAX_PARTS = 100


@dataclass
class _Part:
    tally: Tally = field(default_factory=Tally)
    idle_time: int = 0
    sums: list[Counter[Frame]] = field(default_factory=lambda: [Counter() for _ in range(4)])
    """One for each figure of an Entry."""


class LiveTotals:
    """Covers the last `window` nanoseconds, so its memory is bounded."""

    def __init__(self, modules: Iterable[Module], window: int) -> None:
        self._modules = ModuleMap(modules)
        self._window = window
        self._parts: deque[_Part] = deque()
        self._frame_at = lru_cache(_CACHED_ADDRESSES)(self._find_frame)

    def add_module(self, module: Module) -> None:
        self._modules.add(module)
        self._frame_at.cache_clear()

    def add(self, batch: Batch) -> None:
        if not self._parts or self._parts[-1].tally.duration * _MAX_PARTS >= self._window:
            self._parts.append(_Part())
        part = self._parts[-1]
        self_samples, self_weight, total_samples, total_weight = part.sums
        for sample in batch.samples:
            if not sample.idle:
                frames = self._frames(sample)
                self_samples[frames[-1]] += 1
                self_weight[frames[-1]] += sample.weight
                for frame in set(frames):
                    total_samples[frame] += 1
                    total_weight[frame] += sample.weight
        part.tally += batch.tally
        part.idle_time += sum(sample.weight for sample in batch.samples if sample.idle)
        while sum(each.tally.duration for each in list(self._parts)[1:]) >= self._window:
            self._parts.popleft()

    def entries(self, sort: str = "self") -> list[Entry]:
        """Heaviest first. Their self figures add up to the whole."""
        sums = [Counter[Frame]() for _ in range(4)]
        for part in self._parts:
            for total, added in zip(sums, part.sums, strict=True):
                total.update(added)
        return ranked((Entry(frame, *(s[frame] for s in sums)) for frame in sums[2]), sort)

    @property
    def tally(self) -> Tally:
        return sum((part.tally for part in self._parts), Tally())

    @property
    def idle_time(self) -> int:
        return sum(part.idle_time for part in self._parts)

    def _frames(self, sample: Sample) -> list[Frame]:
        """A sample's stack as reports show it, root first."""
        found = [self._frame_at(address) for address in reversed(array("Q", sample.stack))]
        roots = root_names(sample.idle, sample.end, found[0][0] if found else None)
        return [Frame(name, name) for name in roots] + [frame for _, frame in found]

    def _find_frame(self, address: int) -> tuple[Location, Frame]:
        module = self._modules.at(address)
        location = module.locate(address) if module else Location(address)
        return location, frames_of(location, lines=False, raw_frames=True)[0]
