"""Writes a recording as the samples arrive."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import BinaryIO

from agent.recording import columns, memory, payloads
from agent.recording.await_stacks import AwaitStacks
from agent.recording.blocks import BlockKind, BlockWriter
from agent.recording.code import Function
from agent.recording.facts import Batch, Header, Sample, Tally
from agent.recording.memory import MemoryReading
from agent.recording.modules import Module
from agent.recording.payloads import SampleColumns, pack_context, to_json
from agent.recording.tree import Column, Tree
from symbolize.module_map import ModuleMap
from symbolize.unwind.end import End

# Past either limit the tables start afresh, so endlessly new stacks cost disk and not memory.
MAX_NODES = 200_000
MAX_ADDRESSES = 50_000
MAX_LINE_ADDRESSES = 100_000

# These keep a block well below its limit, and the tables close to theirs.
_FRAMES_PER_BLOCK = 50_000
_ROW_BYTES_PER_BLOCK = 1 << 20
_MAX_STACK_BYTES = 8 * columns.MAX_DEPTH


class Recorder:
    """Every call leaves whole blocks in the stream, flushed. The stream is never closed."""

    def __init__(self, stream: BinaryIO, header: Header, modules: Iterable[Module] = ()) -> None:
        self._blocks = BlockWriter(stream)
        self._modules = ModuleMap[Module]()
        self._await_stacks = AwaitStacks(self._modules)
        self._module_numbers: dict[Module, int] = {}
        self._module_count = 0
        self._wanted_lines: dict[Module, set[int]] = {}
        self._room_for_lines = MAX_LINE_ADDRESSES
        self._duration = 0
        self._memory: MemoryReading | None = None
        self._stored_memory = [0] * memory.FIGURES
        self._notes: set[object] = set()
        self._clear_tables()
        self._blocks.add(BlockKind.HEADER, to_json(asdict(header)), packed=False)
        self._blocks.flush()
        for module in modules:
            self.add_module(module)

    def add_module(self, module: Module) -> None:
        """From now on, `module` overrides earlier ones at the same addresses."""
        known = self._addresses.keys[1 : self._addresses.size]
        if any(module.start <= address < module.end for address in known):
            self._reset()
        self._module_count += 1
        self._modules.add(module)
        numbers = self._module_numbers | {module: self._module_count}
        self._module_numbers = {m: numbers[m] for m in (*self._modules, *self._wanted_lines)}
        self._blocks.add(BlockKind.MODULE, to_json(module.info()._asdict()))
        self._blocks.flush()

    def add(self, batch: Batch) -> None:
        first = frames = 0
        for index, sample in enumerate(batch.samples):
            frames += len(sample.stack) // 8 + 1
            if sample.waiters:
                frames += (len(sample.stack) + len(sample.waiters.functions)) // 8
            if frames > _FRAMES_PER_BLOCK:
                self._add_block(batch.samples[first : index + 1], Tally())
                first, frames = index + 1, 0
        self._add_block(batch.samples[first:], batch.tally)
        self._duration += batch.tally.duration
        self._blocks.flush()

    def add_facts(self, kind: str, value: object) -> None:
        """Anything that JSON can hold. `Profile.facts(kind)` gives it back."""
        if isinstance(value, MemoryReading):
            self._memory = value
            return
        if kind == "note":
            if value in self._notes:
                return
            self._notes.add(value)
        self._blocks.add(BlockKind.FACTS, to_json({"kind": kind, "value": value}))
        self._blocks.flush()

    def finish(self, lines: bool = True) -> None:
        if lines:
            self._add_lines()
        self._blocks.add(BlockKind.END, payloads.END_MARK.pack(self._duration), packed=False)
        self._blocks.flush()

    def _clear_tables(self) -> None:
        self._stacks = Tree()
        self._addresses = Tree()
        self._functions: dict[Function | None, int] = {None: 0}
        self._files = {"": 0}

    def _reset(self) -> None:
        self._blocks.add(BlockKind.RESET, b"", packed=False)
        self._clear_tables()

    def _add_block(self, samples: list[Sample], tally: Tally) -> None:
        if self._stacks.size > MAX_NODES or self._addresses.size > MAX_ADDRESSES:
            self._reset()
        stacks, addresses = self._stacks, self._addresses
        first_node, first_address = stacks.size, addresses.size
        samples = [s if len(s.stack) <= _MAX_STACK_BYTES else _shorten(s) for s in samples]
        nodes = array("Q", [stacks.add_stack(sample.stack) for sample in samples])
        awaited = self._add_await_stacks(samples)
        stalls = [sample.stall for sample in samples]
        node_addresses = addresses.number(stacks.keys[first_node : stacks.size])
        new_addresses = addresses.keys[first_address : addresses.size]
        modules, functions, files, lines = self._describe(new_addresses)
        pause_lengths = array("Q", sorted(tally.pauses))
        block = SampleColumns(
            payloads.tally_figures(tally),
            columns.to_steps(pause_lengths),
            array("Q", [tally.pauses[length] for length in pause_lengths]),
            columns.to_steps(new_addresses),
            modules,
            functions,
            files,
            lines,
            columns.parent_distances(stacks, first_node),
            node_addresses,
            columns.to_steps(array("Q", [s.time if s.time > 0 else 0 for s in samples])),
            array("Q", [s.weight for s in samples]),
            array("Q", [pack_context(s.thread, s.event, s.idle, s.end) for s in samples]),
            nodes,
            self._memory_changes() if tally.duration else array("Q"),
            payloads.state_figures(tally),
            *awaited,
            array("Q", stalls if any(stalls) else ()),
        )
        self._blocks.add(BlockKind.SAMPLES, columns.pack(block))

    def _add_await_stacks(self, samples: list[Sample]) -> tuple[Column, Column]:
        """Their nodes and their ends. Both are empty if no sample is in a callback."""
        if not any(sample.waiters for sample in samples):
            return array("Q"), array("Q")
        add, stack_of = self._stacks.add_stack, self._await_stacks.of
        nodes = [add(stack_of(s)[:_MAX_STACK_BYTES]) if s.waiters else 0 for s in samples]
        return array("Q", nodes), array("Q", [s.waiters.end if s.waiters else 0 for s in samples])

    def _memory_changes(self) -> Column:
        reading, self._memory = self._memory, None
        if reading is None:
            return array("Q")
        before, self._stored_memory = self._stored_memory, memory.stored(reading)
        return memory.to_changes(before, self._stored_memory)

    def _describe(self, addresses: Iterable[int]) -> list[Column]:
        """The module, function, file and line of each address. Records the names that are new."""
        rows = array("Q")
        new_functions: list[Function] = []
        new_files: list[str] = []
        for address in addresses:
            module = self._modules.at(address)
            if module is None:
                rows.extend((0, 0, 0, 0))
                continue
            function, (file, line) = module.function_at(address), module.line_at(address)
            if function and function not in self._functions:
                self._functions[function] = len(self._functions)
                new_functions.append(function)
            if file not in self._files:
                self._files[file] = len(self._files)
                new_files.append(file)
            number = self._module_numbers[module]
            rows.extend((number, self._functions[function], self._files[file], line))
            if self._room_for_lines and module.has_lines:
                self._want_line(module, address)
        self._add_rows(BlockKind.FUNCTIONS, new_functions)
        self._add_rows(BlockKind.FILES, new_files)
        return [rows[column::4] for column in range(4)]

    def _want_line(self, module: Module, address: int) -> None:
        wanted = self._wanted_lines.setdefault(module, set())
        self._room_for_lines -= address not in wanted
        wanted.add(address)

    def _add_lines(self) -> None:
        from agent.recording.source_lines import resolve_in_child

        found, failure = resolve_in_child(self._wanted_lines)
        for module, lines in found.items():
            rows = [(self._module_numbers[module], *row) for row in sorted(lines.items())]
            self._add_rows(BlockKind.LINES, rows)
        if failure:
            self.add_facts("note", failure)

    def _add_rows(self, kind: BlockKind, rows: Sequence[object]) -> None:
        """A line of JSON each, so that a reader knows a row that it has seen without parsing it."""
        encoded = [to_json(row) for row in rows]
        per_block = _ROW_BYTES_PER_BLOCK // max(map(len, encoded), default=1) + 1
        for start in range(0, len(rows), per_block):
            self._blocks.add(kind, b"\n".join(encoded[start : start + per_block]))


def _shorten(sample: Sample) -> Sample:
    return sample._replace(stack=sample.stack[:_MAX_STACK_BYTES], end=End.TOO_DEEP)
