"""Reads recordings, and merges them into one profile."""

import re
from array import array
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from agent.base.errors import AgentError
from agent.profile import column_ops
from agent.profile.code_table import CodeTable
from agent.profile.condense import Condenser, RepeatedContexts
from agent.profile.model import Context, Interval, Profile, Run, Samples, Thread, merge_intervals
from agent.profile.numbering import Numbering
from agent.profile.pairing import with_common_names
from agent.profile.rare_stacks import RARE_CALLS, merge_rare
from agent.profile.rename import name_generated
from agent.recording import blocks, columns, memory, payloads
from agent.recording.blocks import BlockKind, CutShortError
from agent.recording.facts import Header
from agent.recording.joined import JoinedStream
from agent.recording.tree import Column, Tree

MAX_SAMPLES = 100_000_000
MAX_NODES = 100_000_000
MAX_LOCATIONS = 5_000_000
# A run ends by loading itself in dom0, and a guest can make up new stacks without end.
MAX_CONDENSED_NODES = 1_000_000

_MAX_INTERVALS = 500
_SMALL_SAMPLES, _SMALL_LOCATIONS = 500_000, 100_000
_CORE_FILE = re.compile(rb"\x7fELF.{12}\x04\0", re.S)
_CUT_SHORT = "is cut short"


def load_profile(sources: Sequence[Path | BinaryIO], condensed: bool = False) -> Profile:
    """A cut or damaged recording gives its whole blocks and a note, and any behind it are read.

    A `condensed` profile needs memory for its distinct stacks of functions, however long the run
    was. It has no lines or single samples, so only text, json, folded, svg and html can show it.
    Past a million stack nodes it is `abridged`. Its streams must be seekable.
    """
    merger = _Merger(Condenser() if condensed else None)
    merger.read_all(sources)
    profile = merger.profile()
    if condensed and profile.facts("generated"):
        # Late names go by each sample's own address and time, which condensing has lost.
        rewind(sources)
        return load_profile(sources)
    return with_common_names(name_generated(profile))[0]


def load_if_small(sources: Sequence[Path | BinaryIO]) -> Profile | None:
    """With its lines and single samples, if that needs no more memory than condensing may."""
    merger = _Merger(None)
    merger.limits = _SMALL_SAMPLES, MAX_CONDENSED_NODES, _SMALL_LOCATIONS
    try:
        merger.read_all(sources)
    except _TooLargeError:
        rewind(sources)
        return None
    return with_common_names(name_generated(merger.profile()))[0]


def rewind(sources: Sequence[Path | BinaryIO]) -> None:
    for source in sources:
        if not isinstance(source, Path):
            source.seek(0)


def load_in_pieces(sources: Sequence[Path | BinaryIO], take: Callable[[Profile], None]) -> None:
    """Gives `take` condensed profiles that between them have each sample, with all its frames."""
    merger = _Merger(Condenser(), take)
    merger.read_all(sources)
    take(merger.profile())


class _TooLargeError(AgentError):
    pass


class _Merger:
    """The tables that all the recordings share."""

    def __init__(
        self, condenser: Condenser | None, take_piece: Callable[[Profile], None] | None = None
    ) -> None:
        self.condenser = condenser
        self._take_piece = take_piece
        self._merged_stacks = False
        self.limits = MAX_SAMPLES, MAX_NODES, MAX_LOCATIONS
        self.runs: list[Run] = []
        self.events = Numbering[str]()
        self.threads = Numbering[Thread]()
        self.contexts = RepeatedContexts()
        self.code = CodeTable(whole_functions=condenser is not None)
        self.stacks = Tree()
        self.samples = Samples.empty()
        self.awaited: Samples | None = None
        """The same samples with their await stacks, from when the first has one."""
        self._await_condenser = Condenser()

    def read_all(self, sources: Sequence[Path | BinaryIO]) -> None:
        for source in sources:
            if isinstance(source, Path):
                with source.open("rb") as stream:
                    _refuse_core(stream.peek(), source)
                    self._read(stream, str(source))
            else:
                self._read(source, "the input")

    def _read(self, stream: BinaryIO, source: str) -> None:
        """Reads one recording, or several that were joined end to end."""
        joined, earlier_runs = JoinedStream(stream), len(self.runs)
        refusal = f"{source} is not a unikprof recording. Make one with `-o NAME.unikprof`"
        notes: set[str] = set()
        more = True
        while more:
            start, runs, fault = joined.position, len(self.runs), ""
            try:
                if blocks.read_start(joined, source):
                    self._read_run(joined)
                    continue
            except CutShortError:
                fault = _CUT_SHORT
            except payloads.MALFORMED as error:
                fault = f"is damaged ({error})"
            if (failed_at := joined.position) == start:
                break
            more = joined.resume(start)
            if more and joined.position < failed_at:
                fault = _CUT_SHORT
            if len(self.runs) > runs:
                self.runs[-1].damage = f"{source} {fault}; {_sequel(joined, more)}"
                continue
            if fault and not start:
                refusal = f"{source} {fault} within its header, so it holds no samples"
            notes.add(f"{source} has a part with no readable header; {_sequel(joined, more)}")
        if len(self.runs) == earlier_runs:
            raise AgentError(refusal)
        for run in self.runs[earlier_runs:]:
            run.facts += [("note", note) for note in sorted(notes)]

    def _read_run(self, stream: JoinedStream) -> None:
        content = blocks.read_blocks(stream)
        kind, payload = next(content)
        if kind != BlockKind.HEADER:
            raise ValueError("the first block is not a header")
        reader = _RunReader(self, payloads.read_header(payload))
        self.runs.append(reader.run)
        try:
            for kind, payload in content:
                reader.read(kind, payload)
                if self.condenser:
                    self._condense(self.condenser, reader.run)
                    # No later block names a node from before these, and a recorder resets often.
                    if kind in (BlockKind.RESET, BlockKind.END):
                        self._bound_stacks()
                self._check_size()
        finally:
            reader.align_intervals()

    def _condense(self, condenser: Condenser, run: Run) -> None:
        origin = self.runs[0].header.started
        self.samples = condenser.shrink(self.samples, self.contexts, origin)
        self.awaited = self.awaited and self._await_condenser.shrink(
            self.awaited, self.contexts, origin
        )
        if len(run.intervals) > _MAX_INTERVALS:
            # A power of two, so that earlier groups merge whole.
            span = run.intervals[-1].end - run.intervals[0].start
            bits = (2 * span // _MAX_INTERVALS).bit_length()
            groups = groupby(run.intervals, lambda interval: interval.start >> bits)
            run.intervals[:] = [merge_intervals(list(group)) for _, group in groups]
            run.memory = memory.thinned(run.memory)

    def _bound_stacks(self) -> None:
        if self.stacks.size <= MAX_CONDENSED_NODES:
            return
        if self._take_piece:
            self._take_piece(self.profile())
            self.stacks, self.samples, self.awaited = Tree(), Samples.empty(), None
            return
        samples, awaited = self.samples, self.awaited or Samples.empty()
        counts = column_ops.take(self._repeats(), samples.contexts + awaited.contexts)
        marker = self.code.number_marker(RARE_CALLS)
        self.stacks, stacks = merge_rare(
            self.stacks, samples.stacks + awaited.stacks, counts, marker, MAX_CONDENSED_NODES // 2
        )
        self.samples = samples._replace(stacks=stacks[: len(samples.stacks)])
        self.awaited = self.awaited and awaited._replace(stacks=stacks[len(samples.stacks) :])
        self._merged_stacks = True

    def _repeats(self) -> Column:
        return array("Q", [repeats for _, repeats in self.contexts])

    def _check_size(self) -> None:
        counts = len(self.samples.times), self.stacks.size, len(self.code)
        names = "samples", "distinct partial stacks", "addresses and functions"
        for count, limit, what in zip(counts, self.limits, names, strict=True):
            if count > limit:
                raise _TooLargeError(f"a report can hold at most {limit:,} {what}. Try fewer files")

    def profile(self) -> Profile:
        if not self.runs:
            raise AgentError("there is no recording to read")
        runs = sorted(self.runs, key=lambda run: run.header.started)
        samples = _in_time_order(self.samples)
        times = samples.times
        if times and not runs[0].header.started <= times[0] <= times[-1] < 2**63:
            raise AgentError("a recording is damaged: it has samples centuries from its start")
        return Profile(
            runs,
            list(self.events),
            list(self.threads),
            [context for context, _ in self.contexts],
            self._repeats(),
            [module for module in self.code.modules if module],
            self.code.locations(),
            self.stacks,
            samples,
            resolution=max(
                each.slice_length for each in (self.condenser, self._await_condenser) if each
            ),
            alternate=self.awaited and _in_time_order(self.awaited),
            whole_functions=self.condenser is not None,
            abridged=self._merged_stacks or self.code.merged_addresses,
        )


class _RunReader:
    """Translates one recording's numbers into those of the shared tables."""

    def __init__(self, merger: _Merger, header: Header) -> None:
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


_READERS: dict[int, Callable[[_RunReader, bytes], None]] = {
    BlockKind.MODULE: _RunReader._read_module,
    BlockKind.FUNCTIONS: _RunReader._read_functions,
    BlockKind.FILES: _RunReader._read_files,
    BlockKind.SAMPLES: _RunReader._read_samples,
    BlockKind.LINES: _RunReader._read_lines,
    BlockKind.FACTS: _RunReader._read_facts,
    BlockKind.RESET: _RunReader._reset,
}


def _refuse_core(start: bytes, path: Path) -> None:
    if _CORE_FILE.match(start):
        raise AgentError(
            f"{path} is a core file, which holds no samples. To see why the guest ended, run "
            f"`unikprof-agent dump --core {path}`, and for what filled its memory, "
            f"`unikprof-agent heap --core {path}`"
        )


def _sequel(joined: JoinedStream, resumed: bool) -> str:
    if resumed:
        return "reading went on at the next recording in it"
    unsearched = ", and only 1 GiB was searched for further recordings" if joined.gave_up else ""
    return f"this is all that came before that point{unsearched}"


def _extend(samples: Samples, more: Samples) -> None:
    for column, values in zip(samples, more, strict=True):
        column.extend(values)


def _in_time_order(samples: Samples) -> Samples:
    order = column_ops.sorting_order(samples.times)
    return samples if order is None else Samples(*(column_ops.take(c, order) for c in samples))
