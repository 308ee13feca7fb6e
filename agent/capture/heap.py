"""Finds the OCaml program in a snapshot, and records its heap as samples that weigh bytes."""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent.recording.code import HEAP_LABEL, Function
from agent.recording.facts import BYTES, Batch, Header, Sample, Tally
from agent.recording.modules import MAX_TEXT, Module
from agent.recording.sink import Sink
from agent.targets.snapshot import Snapshot
from symbolize.ocaml.frametable import read_frame_table
from symbolize.ocaml.heap.analysis import HeapProfile, Program
from symbolize.ocaml.heap.areas import MAX_HEAP_SIZE
from symbolize.ocaml.heap.frames import Kind, Label
from symbolize.ocaml.state import UnknownRuntime, find_runtime
from symbolize.unwind.end import End

# What each kind of frame is called: without a count, and then with one item and with several.
_WORDS = {
    Kind.STACK_FRAME: ("stack frame",) * 3,
    Kind.SHARED: ("shared",) * 3,
    Kind.CLOSURE: ("closures", "closure", "{} closures"),
    Kind.BIGARRAY: ("Bigarrays", "Bigarray", "{} Bigarrays"),
    Kind.FIBER: ("fibers", "fiber", "{} fibers"),
    Kind.PROMISE: ("Lwt promises", "Lwt promise", "{} Lwt promises"),
    Kind.ARRAY: ("array", "array of 1 item", "array of {} items"),
    Kind.HASHTBL: ("Hashtbl", "Hashtbl of 1 entry", "Hashtbl of {} entries"),
    Kind.LIST: ("list", "list of 1 item", "list of {} items"),
    Kind.MAP: ("Map", "Map of 1 entry", "Map of {} entries"),
    Kind.QUEUE: ("Queue", "Queue of 1 item", "Queue of {} items"),
    Kind.RING: ("Lwt_dllist", "Lwt_dllist of 1 item", "Lwt_dllist of {} items"),
    Kind.SET: ("Set", "Set of 1 item", "Set of {} items"),
}
_MAX_HOLDER = MAX_TEXT - 50


@dataclass(frozen=True, eq=False)
class Labels(Module):
    """A recording names addresses, so each label gets a number to stand for one."""

    functions: Sequence[Function] = ()

    def function_at(self, address: int) -> Function:
        return self.functions[address - self.start]

    def line_at(self, address: int) -> tuple[str, int]:
        function = self.function_at(address)
        return function.file, function.line


def ocaml_program(snapshot: Snapshot) -> Program:
    for module in snapshot.modules:
        if module.image and module.names and read_frame_table(module.image):
            runtime = find_runtime(module.image, snapshot.memory.read, module.bias)
            # A process may have much more than is resident.
            max_size = snapshot.memory_size if snapshot.header.kind == "domain" else MAX_HEAP_SIZE
            parts = snapshot.memory, snapshot.threads, snapshot.walker
            return Program(runtime, module.names.function_at, *parts, max_size)
    raise UnknownRuntime(
        f"'{snapshot.header.name}' does not run native code of OCaml 4.13, 4.14 or 5.3, and only "
        "those heaps can be read; if it does, give its image with --elf"
    )


def heap_header(snapshot: Snapshot, heap: HeapProfile) -> Header:
    notes = [*snapshot.header.notes, *heap.notes]
    if snapshot.ending:
        notes.append(f"it had {snapshot.ending}")
    return replace(snapshot.header, frequency=0, events=(BYTES,), notes=tuple(notes))


def record_heap(snapshot: Snapshot, heap: HeapProfile, sink: Sink) -> None:
    items: Counter[Label] = Counter()
    for holding in heap.holdings:
        items[holding.path[0]] += holding.items
    addresses = {label: address for address, label in enumerate(items, 1)}
    functions = [_function(label, addresses[label], count) for label, count in items.items()]
    module = Labels(HEAP_LABEL, 1, len(functions) + 1, label=HEAP_LABEL, functions=functions)
    sink.add_module(module)
    sink.add_facts("heap", heap.sizes._asdict())
    samples = [
        Sample(
            0, 0, size, 0, False, End.ROOT, array("Q", map(addresses.__getitem__, path)).tobytes()
        )
        for path, size, _ in heap.holdings
        if size
    ]
    tally = Tally()
    if snapshot.pause:
        tally.add_pause(snapshot.pause)
    sink.add(Batch(samples, tally))


def _function(label: Label, address: int, count: int) -> Function:
    """The key leaves the count out, so that `diff` pairs a container with itself."""
    holder, kind = label
    name, key = holder.name[:_MAX_HOLDER], (holder.key or holder.name)[:_MAX_HOLDER]
    if kind != Kind.ROOT:
        words = _WORDS[kind]
        name += f": {words[min(count, 2)].format(f'{count:,}')}"
        key += f": {words[0]}"
    language = "" if name.startswith("[") else "ocaml"
    return Function(name, "", address, 1, holder.file[:MAX_TEXT], holder.line, language, key)
