"""Streams samples to perf in pipe mode while they are being taken."""

from collections.abc import Iterable
from typing import BinaryIO

from agent.formats.perf import records
from agent.formats.perf.elf import Elf
from agent.formats.perf.elf_cache import ElfCache
from agent.formats.perf.markers import Markers
from agent.formats.perf.module_elf import of_live_module
from agent.formats.perf.thread_ids import PerfThread, ThreadIds
from agent.formats.titles import named_threads
from agent.profile.model import Thread
from agent.recording.code import Location, ModuleInfo
from agent.recording.facts import Batch, Header, Sample
from agent.recording.modules import Module
from symbolize.unwind.end import End


class PerfPipe:
    """Takes the calls of a `Recorder`. Each leaves whole records in the stream, flushed."""

    def __init__(
        self, stream: BinaryIO, header: Header, modules: Iterable[Module] = (), idle: bool = False
    ) -> None:
        self._stream, self._header, self._idle = stream, header, idle
        self._cache = ElfCache()
        self._ids = ThreadIds()
        self._pid = self._ids.pid(header.name, header.id, header.kind)
        self._threads: dict[int, PerfThread] = {}
        self._markers = Markers(End)
        self._xen: ModuleInfo | None = None
        self._now = self._mapped_at = 0
        self._send(records.pipe_header(header), records.comm(self._pid, self._pid, header.name))
        self._map(self._markers.elf, 0)
        for module in modules:
            self.add_module(module)

    def add_module(self, module: Module) -> None:
        """Its names are taken now. From now on it overrides earlier ones at the same addresses."""
        if (info := module.info()).is_xen:
            self._xen = info
        self._map(of_live_module(module), module.bias)

    def add(self, batch: Batch) -> None:
        self._cache.renew()
        samples = [sample for sample in batch.samples if self._idle or not sample.idle]
        for number in {sample.thread for sample in samples}.difference(self._threads):
            self._name_thread(number, self._header.name)
        parts = [self._sample(sample) for sample in samples]
        self._now = max([self._now, *(sample.time for sample in samples)])
        if batch.tally.missed_ticks:
            parts.append(records.lost_samples(self._pid, self._now, batch.tally.missed_ticks))
        self._send(*parts, records.FINISHED_ROUND)

    def add_facts(self, kind: str, value: object) -> None:
        """perf gives up at a record that it does not know, so only thread names get through."""
        for number, name in named_threads([(kind, value)]).items():
            self._name_thread(int(number), name)

    def finish(self, lines: bool = True) -> None:
        """The stream stays open. Lines are in the generated files already."""
        self._cache.renew(at_once=True)
        self._send(records.FINISHED_ROUND)

    def _name_thread(self, number: int, name: str) -> None:
        header = self._header
        ids = self._ids[Thread(header.name, header.id, number, header.kind)]
        self._threads[number] = ids
        self._send(records.comm(ids.pid, ids.tid, name))

    def _sample(self, sample: Sample) -> bytes:
        roots = self._markers.frames(sample.idle, sample.end, self._outermost(sample.stack))
        source = (sample.event, *self._threads[sample.thread])
        # perf sorts by time, and a sample must not slip ahead of a mapping that came before it.
        time = max(sample.time, self._mapped_at)
        return records.sample(source, time, sample.weight, records.chain(sample.stack + roots))

    def _outermost(self, stack: bytes) -> Location | None:
        if not stack:
            return None
        address, xen = int.from_bytes(stack[-8:], "little"), self._xen
        return Location(address, xen if xen and xen.start <= address < xen.end else None)

    def _map(self, elf: Elf, bias: int) -> None:
        self._mapped_at = self._now
        path = self._cache.store(elf)
        self._send(records.mmap(self._pid, self._now, (elf.start + bias) % 2**64, elf, path))

    def _send(self, *parts: bytes) -> None:
        self._stream.write(b"".join(parts))
        self._stream.flush()
