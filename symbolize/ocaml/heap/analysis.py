"""Turns a snapshot into a tree of retained sizes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from symbolize.copied_memory import CopiedMemory
from symbolize.errors import HeapError
from symbolize.ocaml.heap.areas import Areas
from symbolize.ocaml.heap.bigarrays import Bigarrays
from symbolize.ocaml.heap.blocks import Blocks
from symbolize.ocaml.heap.charging import Charger
from symbolize.ocaml.heap.dominators import dominators
from symbolize.ocaml.heap.frames import Frames, Holder, Kind, Label
from symbolize.ocaml.heap.globals import global_variables
from symbolize.ocaml.heap.graph import Graph
from symbolize.ocaml.heap.holdings import Holding, holdings
from symbolize.ocaml.heap.roots import FunctionAt, function_holder, other_roots
from symbolize.ocaml.heap.stacks import Stacks
from symbolize.ocaml.scan import relocate
from symbolize.ocaml.state import Runtime
from symbolize.snapshot import IsReady, Thread
from symbolize.unwind.walker import Walker
from symbolize.words import WORD, Words
from symbolize.x86_64.registers import Register

_TOLERABLE_STRAYS, _TOLERABLE_STRAY_SHARE = 100, 0.01
_MAX_IDENTIFIER = 64

Progress = Callable[[float], None]
"""Is told now and then what share of the work is done."""


class Program(NamedTuple):
    """An OCaml program in a snapshot."""

    runtime: Runtime
    function_at: FunctionAt
    memory: CopiedMemory
    threads: Sequence[Thread]
    walker: Walker
    max_size: int
    """The most memory that it can have."""


class HeapSizes(NamedTuple):
    """In bytes. The major heap is the sum of `live`, `uncollected` and `free`."""

    major_heap: int
    live: int
    uncollected: int
    free: int
    minor_heap: int
    minor_live: int
    outside_live: int
    """The buffers of Bigarrays, and the stacks of suspended fibers."""
    outside_uncollected: int


class HeapProfile(NamedTuple):
    holdings: list[Holding]
    sizes: HeapSizes
    notes: list[str]


def outside_collection(runtime: Runtime) -> IsReady:
    """OCaml 5 has no flag that says so. But the collector is written in C, and does not sleep."""
    code = runtime.code
    return lambda _, threads: all(
        each.idle or each.registers[Register.RIP] in code for each in threads
    )


class LiveHeap:
    """The graph of all that is live. `roots` has the label of each of its roots."""

    def __init__(self, program: Program, progress: Progress) -> None:
        runtime, function_at, memory = program[:3]
        self._runtime, self._words = runtime, Words(memory.read)
        self.areas = Areas(runtime, self._words, program.max_size)
        self.blocks = blocks = Blocks(memory, self.areas, runtime)
        self.stacks = Stacks(runtime, self._words)
        variables = list(global_variables(runtime, self._words, function_at, blocks.find))
        frames = self.stacks.of_threads(program.threads, program.walker, memory)
        others = other_roots(runtime, self._words, function_at, frames)
        self.roots = [Label(variable.holder, Kind.ROOT) for variable in variables]
        self.roots += [root.label for root in others]
        segments = runtime.image.segments
        end = max(runtime.statics.end, *(runtime.bias + s.address + s.file_size for s in segments))
        self.graph = Graph(
            blocks,
            Bigarrays(blocks, self._identifier_of, program.max_size),
            range(runtime.bias + min(segment.address for segment in segments), end),
            self._read_fiber,
            lambda live: progress(min(live / max(blocks.allocated, 1), 1)),
        )
        self.graph.build([each.value for each in variables], [root.values for root in others])
        memory.check()

    def notes(self, consequence: str) -> list[str]:
        """What could not be followed. Raises if that is too much."""
        strays, pointers = self.graph.strays, self.graph.pointers
        if strays > max(_TOLERABLE_STRAYS, _TOLERABLE_STRAY_SHARE * pointers):
            raise HeapError(f"{strays:,} of its {pointers:,} pointers lead to no block")
        lacking = []
        if strays:
            lacking.append(f"{strays:,} of the heap's {pointers:,} pointers led to no block")
        if self.stacks.cut_short:
            lacking.append("the stacks were too deep to read to their ends")
        return [f"{lack}, so {consequence}" for lack in lacking]

    def _identifier_of(self, operations: int) -> bytes:
        """From the image, since a snapshot of a running program leaves out what is read-only."""
        image, address = self._runtime.image, (operations - self._runtime.bias) % 2**64
        pointer = image.read(address, WORD)
        if pointer and (relocations := image.section(".rela.dyn")):
            pointer = relocate(pointer, address, relocations.data)
        name = int.from_bytes(pointer, "little")
        return image.read(name, _MAX_IDENTIFIER).partition(b"\0")[0]

    def _read_fiber(self, stack: int) -> tuple[list[int], int]:
        values = [value for frame in self.stacks.of_fiber(stack) for value in frame.values]
        return values, self.stacks.fiber_size(stack)


def profile_heap(program: Program, progress: Progress) -> HeapProfile:
    heap = LiveHeap(program, lambda share: progress(share / 2))
    graph, areas, allocated = heap.graph, heap.areas, heap.blocks.allocated
    notes = heap.notes("some live memory may be counted as not yet collected")
    edges = graph.last_edges, graph.edge_sources, graph.earlier_edges
    above = dominators(graph.count, graph.parents, *edges)
    del edges
    graph.drop_edges()
    progress(2 / 3)
    frames = Frames()
    charges = Charger(graph, frames, partial(_closure_holder, program)).charge(above, heap.roots)
    program.memory.check()
    live = graph.live - graph.live_young
    sizes = HeapSizes(
        areas.size,
        live,
        allocated - live,
        areas.size - allocated,
        sum(minor.end - minor.start for minor in areas.minor),
        graph.live_young,
        sum(charge.size for charge in charges) - graph.live,
        graph.uncollected_outside,
    )
    return HeapProfile(holdings(frames, charges), sizes, notes)


def _closure_holder(program: Program, code: int) -> Holder | None:
    """Lwt's own closures are only the links between promises."""
    holder = function_holder(program.runtime, program.function_at, code)
    return None if holder is None or holder.name.startswith("Lwt.") else holder
