"""A finished profile as perf.data, in either of perf's modes."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import accumulate, islice
from pathlib import PurePath

from agent.base.errors import AgentError
from agent.formats.perf import records
from agent.formats.perf.elf import Elf
from agent.formats.perf.markers import Markers
from agent.formats.perf.placement import ModulePlacement
from agent.formats.perf.structs import ATTR_SIZE, FILE_HEADER, SECTION
from agent.formats.perf.thread_ids import ThreadIds
from agent.formats.titles import thread_names
from agent.profile import column_ops
from agent.profile.model import Profile
from agent.profile.view import shown_samples

# perf sorts a round's samples in memory.
_ROUND = 1000
_CACHED_CHAINS = 50_000
# A record's size is a u16, and a stack gets up to two roots.
_MAX_FRAMES = (0xFFFF - records.SAMPLE_BASE) // 8 - 2


class PerfData:
    def __init__(self, profile: Profile, idle: bool, store_elf: Callable[[Elf], PurePath]) -> None:
        """`store_elf` takes each generated file, and returns the path that perf should open."""
        self._profile = profile
        self._header = replace(
            profile.header,
            events=tuple(profile.events),
            simulated=profile.simulated,
            notes=tuple(profile.notes),
        )
        self._samples = shown_samples(profile, idle)
        depths = column_ops.take(profile.stacks.depths, self._samples.stacks)
        if max(depths, default=0) > _MAX_FRAMES:
            raise AgentError(f"perf holds stacks of up to {_MAX_FRAMES:,} frames. Try pprof")
        self._ids = ThreadIds()
        self._markers = Markers({context.end for context in profile.contexts})
        self._placement = ModulePlacement(profile.locations)
        # For each stack, its outermost location plus one, or 0 if it is empty.
        self._outermost = column_ops.inherit(
            profile.stacks, array("I", range(1, len(profile.locations) + 1)), from_root=True
        )
        self._roots = lru_cache(maxsize=None)(self._find_roots)
        self._chain = lru_cache(_CACHED_CHAINS)(self._find_chain)
        self._preamble = b"".join(self._describe_threads(store_elf))

    def in_pipe_mode(self) -> Iterator[bytes]:
        yield records.pipe_header(self._header)
        yield from self._data()

    def in_file_mode(self) -> Iterator[bytes]:
        start, end = self._file_ends
        yield start
        yield from self._data()
        yield end

    @property
    def file_size(self) -> int:
        return sum(map(len, self._file_ends)) + self._data_size

    @cached_property
    def _file_ends(self) -> tuple[bytes, bytes]:
        """What goes before and after the data."""
        events = range(len(self._header.events))
        ids = array("Q", map(records.event_id, events)).tobytes()
        ids_at = FILE_HEADER.sizeof()
        attrs = b"".join(
            records.attr(self._header, event) + _section(ids_at + 8 * event, 8) for event in events
        )
        attrs_at = ids_at + len(ids)
        data_at = attrs_at + len(attrs)
        features = dict(sorted(records.features(self._header).items()))
        header = FILE_HEADER.build(
            {
                "size": FILE_HEADER.sizeof(),
                "attr_size": ATTR_SIZE + SECTION.sizeof(),
                "attrs": {"offset": attrs_at, "size": len(attrs)},
                "data": {"offset": data_at, "size": self._data_size},
                "feature_bits": sum(1 << number for number in features),
            }
        )
        sizes = [len(payload) for payload in features.values()]
        features_at = data_at + self._data_size + SECTION.sizeof() * len(sizes)
        table = b"".join(map(_section, accumulate(sizes, initial=features_at), sizes))
        return header + ids + attrs, table + b"".join(features.values())

    @cached_property
    def _data_size(self) -> int:
        """Known beforehand, so that the file can go straight into an archive."""
        tree, (_, _, contexts, stacks) = self._profile.stacks, self._samples
        cases = Counter(zip(contexts, column_ops.take(self._outermost, stacks), strict=True))
        roots = sum(count * len(self._roots(*case)) for case, count in cases.items())
        frames = 8 * sum(column_ops.take(tree.depths, stacks))
        rounds = len(range(0, len(stacks), _ROUND)) * len(records.FINISHED_ROUND)
        return len(self._preamble) + len(stacks) * records.SAMPLE_BASE + frames + roots + rounds

    def _describe_threads(self, store_elf: Callable[[Elf], PurePath]) -> Iterator[bytes]:
        profile, markers = self._profile, self._markers.elf
        placed = [*self._placement.mappings, (markers.start, markers)]
        mappings = [(start, elf, store_elf(elf)) for start, elf in placed]
        headers = [run.header for run in profile.runs]
        targets = {self._ids.pid(h.name, h.id, h.kind): h.name for h in headers}
        for pid, name in targets.items():
            yield records.comm(pid, pid, name)
            yield from (records.mmap(pid, 0, *mapping) for mapping in mappings)
        for thread, name in thread_names(profile).items():
            pid, tid, _ = self._ids[thread]
            yield records.comm(pid, tid, name)
        if profile.tally.missed_ticks:
            yield records.lost_samples(next(iter(targets)), 0, profile.tally.missed_ticks)

    def _data(self) -> Iterator[bytes]:
        yield self._preamble
        profile, chain, sample = self._profile, self._chain, records.sample
        started = profile.started
        sources = [(c.event, *self._ids[profile.threads[c.thread]]) for c in profile.contexts]
        rows = zip(*self._samples, strict=True)
        while batch := [
            sample(sources[context], time - started, weight, chain(context, stack))
            for time, weight, context, stack in islice(rows, _ROUND)
        ]:
            yield b"".join([*batch, records.FINISHED_ROUND])

    def _find_chain(self, context: int, stack: int) -> tuple[int, bytes]:
        path, addresses = self._profile.stack(stack), self._placement.addresses
        frames = array("Q", [addresses[location] for location in path]).tobytes()
        return records.chain(frames + self._roots(context, self._outermost[stack]))

    def _find_roots(self, context: int, outermost: int) -> bytes:
        state = self._profile.contexts[context]
        location = self._profile.locations[outermost - 1] if outermost else None
        return self._markers.frames(state.idle, state.end, location)


def _section(offset: int, size: int) -> bytes:
    return SECTION.build({"offset": offset, "size": size})
