"""Reads the blocks of one recording into the tables that all recordings share."""

from array import array
from collections.abc import Callable

from agent.profile.merger import Merger
from agent.profile.model import Context, Interval, Run, Samples, Thread
from agent.recording import columns, memory, payloads
from agent.recording.blocks import BlockKind
from agent.recording.facts import Header
from agent.recording.tree import Column


class RunReader:
    """Translates one recording's numbers into those of the shared tables."""

    def __init__(self, merger: Merger, header: Header) -> None:
        self.run = Run(header)
        self._merger = merger
        self._clock = header.started
        self._lag = 0
        self._events = [merger.events[event] for event in header.events]
        self._code = merger.code
        self._modules = array("I", [0])
        self._contexts: dict[int, int] = {}
        self._threads: dict[int, int] = {}
        self._memory = [0] * memory.FIGURES
        self._reset(b"")

    def read(self, kind: int, payload: bytes) -> None:
        """Kinds that a later release added are skipped."""
        if reader := _READERS.get(kind):
            reader(self, payload)

    def align_intervals(self) -> None:
        """Tallies count from the first tick, which comes a while after the header's start."""
        if self._lag and self._clock + self._lag < 2**63:
            intervals = self.run.intervals
            intervals[:] = [each._replace(start=each.start + self._lag) for each in intervals]

    def _reset(self, payload: bytes) -> None:
        self._functions = array("I", [0])
        self._files = array("I", [0])
        # No address has the number 0, but the node of the empty stack does.
        self._locations = array("I", [0])
        self._nodes = array("I", [0])

    def _read_module(self, payload: bytes) -> None:
        self._modules.append(self._code.modules[payloads.read_module(payload)])

    def _read_functions(self, payload: bytes) -> None:
        self._functions.extend(map(self._code.number_function, payload.split(b"\n")))

    def _read_files(self, payload: bytes) -> None:
        self._files.extend(map(self._code.number_file, payload.split(b"\n")))

    def _read_lines(self, payload: bytes) -> None:
        for module, address, lines in map(self._code.read_lines, payload.split(b"\n")):
            self._code.lines[self._modules[module], address] = lines

    def _read_facts(self, payload: bytes) -> None:
        facts = payloads.from_json(payload)
        self.run.facts.append((facts["kind"], facts["value"]))
        if facts["kind"] == memory.EXEC:
            del self.run.memory[:]

    def _read_samples(self, payload: bytes) -> None:
        block = payloads.read_samples(payload)
        if block.address_steps:
            self._read_addresses(block)
        new_nodes = block.node_distances, block.node_addresses
        columns.graft(self._merger.stacks, self._nodes, *new_nodes, self._locations)
        samples = Samples(
            columns.from_steps(block.time_steps, self.run.header.started),
            block.weights,
            self._number_contexts(block.contexts),
            columns.look_up(self._nodes, block.stacks),
        )
        self._read_await_stacks(block, samples)
        _extend(self._merger.samples, samples)
        for row in (row for row, length in enumerate(block.stalls) if length):
            time, thread = samples.times[row], self._threads[samples.contexts[row]]
            self.run.stalls[max(time - block.stalls[row], 0), thread] = time
        if any(block.tally):
            interval = Interval(self._clock, *block[:3], block.states)
            if interval.end >= 2**63:
                raise ValueError("it lasts for centuries")
            self.run.intervals.append(interval)
            self._clock = interval.end
            if (times := samples[0]) and interval.figures[0]:
                self._lag = max(self._lag, times[-1] + 1 - interval.end)
        if block.memory_changes:
            self._memory = memory.with_changes(self._memory, block.memory_changes)
            self.run.memory.extend([self._clock, *self._memory])

    def _read_await_stacks(self, block: payloads.SampleColumns, samples: Samples) -> None:
        merger = self._merger
        if block.await_stacks:
            merger.awaited = merger.awaited or Samples(*(column[:] for column in merger.samples))
            contexts, stacks = payloads.with_await_stacks(block)
            nodes = columns.look_up(self._nodes, stacks)
            samples = samples._replace(contexts=self._number_contexts(contexts), stacks=nodes)
        if merger.awaited:
            _extend(merger.awaited, samples)

    def _number_contexts(self, packed: Column) -> Column:
        for context in sorted(set(packed).difference(self._contexts)):
            self._contexts[context] = self._new_context(context)
        return array("I", map(self._contexts.__getitem__, packed))

    def _read_addresses(self, block: payloads.SampleColumns) -> None:
        self._locations += self._code.number_locations(
            columns.look_up(self._modules, block.address_modules),
            columns.look_up(self._functions, block.address_functions),
            columns.look_up(self._files, block.address_files),
            block.address_lines,
            columns.from_steps(block.address_steps, 0),
        )

    def _new_context(self, packed: int) -> int:
        number, event, idle, end = payloads.unpack_context(packed)
        header, merger, event = self.run.header, self._merger, self._events[event]
        thread = merger.threads[Thread(header.name, header.id, number, header.kind)]
        context = merger.contexts[Context(thread, event, idle, end), 1]
        self._threads[context] = thread
        return context


_READERS: dict[int, Callable[[RunReader, bytes], None]] = {
    BlockKind.MODULE: RunReader._read_module,
    BlockKind.FUNCTIONS: RunReader._read_functions,
    BlockKind.FILES: RunReader._read_files,
    BlockKind.SAMPLES: RunReader._read_samples,
    BlockKind.LINES: RunReader._read_lines,
    BlockKind.FACTS: RunReader._read_facts,
    BlockKind.RESET: RunReader._reset,
}


def _extend(samples: Samples, more: Samples) -> None:
    for column, values in zip(samples, more, strict=True):
        column.extend(values)
