"""Tells what a promise waits for, when that is not another promise.

A promise that can be cancelled knows how to take itself out of whatever would resolve it.

    cancel callbacks   empty, BOTH (first, second), CALL (storage, closure) or UNLINK (node)
    queue              a ring of a head (previous, next) and nodes (previous, next, data, active)
    Lwt_mutex          (locked, queue)
    Lwt_condition      a queue
    Lwt_mvar           (contents, queue of writers, queue of readers)
    MirageOS's timer   (deadline as an int64, cancelled, promise)
    its event channel  (a count that starts at min_int, condition), in an array by port
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from symbolize.ocaml.heap.analysis import LiveHeap, Program
from symbolize.ocaml.heap.frames import Kind
from symbolize.ocaml.heap.roots import function_holder

_BOTH, _CALL, _UNLINK = range(3)
_CLOSURE_TAG, _CUSTOM_TAG = 247, 255
_FALSE, _TRUE = 1, 3
_MAX_CANCEL_CALLBACKS = 16
_MAX_CAPTURED = 8
_PORTS = range(1024, 4097)
# By the function that cancels the promise, or that is the first to wait for it.
_KINDS = {
    "Lwt_condition.": "condition",
    "Lwt_stream.": "stream",
    "Lwt_mvar.": "mvar",
    "Lwt_pool.": "pool",
    "Lwt_unix.sleep.": "timer",
    "Lwt_unix.timeout.": "timer",
    "Lwt_unix.register_action.": "file descriptor",
    "Xen_os.Activations.wait.": "event channel",
}
_WAKING = "Lwt_sequence.iter_l", "Lwt.Miscellaneous.wakeup_paused"
_READY = "ready or running"


class Wait(NamedTuple):
    kind: str
    name: str = ""
    """The global variable that holds it, or an event channel's port."""
    deadline: int | None = None
    """Nanoseconds on the program's own clock."""


class Waits:
    """For these pending promises, which go by their addresses. All else goes by its block."""

    def __init__(self, program: Program, heap: LiveHeap, promises: Collection[int]) -> None:
        self._program, self._heap, self._blocks = program, heap, heap.blocks
        self._heads: dict[int, int] = {}
        heads = {self._queue_of(self._callbacks(promise)) for promise in promises} - {0}
        items = heap.graph.items[: heap.graph.count] if heads else ()
        self._nodes = {item: node for node, item in enumerate(items) if item in heads}
        self._queue_wait = cache(self._find_queue_wait)
        self._kind_by = cache(self._find_kind_by)

    def of(self, promise: int, stack: Sequence[int]) -> tuple[Wait, int]:
        """If that cannot be told, also the code that would cancel it, which is near its maker."""
        blocks, callbacks = self._blocks, self._callbacks(promise)
        if not blocks.field(callbacks, 2) & 1:
            # It was to be cancelled through another promise, so that one has been resolved.
            return Wait(_READY), 0
        queue = self._queue_wait(self._queue_of(callbacks))
        kind = self._kind_by(stack[0]) if stack else ""
        if queue.kind and (kind != "condition" or queue.kind == "event channel"):
            return queue, 0
        maker = 0
        for closure in self._cancel_callbacks(callbacks, _CALL):
            if (deadline := self._deadline(closure)) is not None:
                return Wait("timer", deadline=deadline), 0
            code = blocks.field(closure, 0)
            kind = self._kind_by(code) or kind
            maker = maker or (code if self._name_at(code).partition(".")[0] != "Lwt" else 0)
        name = "" if queue.kind else queue.name
        return (Wait(kind, name), 0) if kind else (Wait("promise", name), maker)

    def _child(self, block: int, index: int) -> int:
        blocks = self._blocks
        return blocks.find(blocks.field(block, index)) if self._size(block) > index else 0

    def _size(self, block: int) -> int:
        return self._blocks.size(block) if 0 < block < self._blocks.positions else 0

    def _callbacks(self, promise: int) -> int:
        return self._child(self._child(self._blocks.find(promise), 0), 0)

    def _cancel_callbacks(self, callbacks: int, tag: int) -> Iterator[int]:
        """The closures, or the nodes."""
        pending = [self._child(callbacks, 1)]
        for _ in range(_MAX_CANCEL_CALLBACKS):
            if pending and (entry := pending.pop()):
                if self._blocks.tag(entry) == _BOTH:
                    pending += self._child(entry, 1), self._child(entry, 0)
                elif self._blocks.tag(entry) == tag and (found := self._child(entry, tag == _CALL)):
                    yield found

    def _queue_of(self, callbacks: int) -> int:
        """Its head, or 0."""
        node, passed = next(self._cancel_callbacks(callbacks, _UNLINK), 0), []
        while self._size(node) == 4 and node not in self._heads:
            self._heads[node] = 0
            passed.append(node)
            node = self._child(node, 1)
        head = self._heads.get(node, node if self._size(node) == 2 else 0)
        self._heads |= dict.fromkeys(passed, head)
        return head

    def _find_queue_wait(self, head: int) -> Wait:
        """Its kind is empty if the queue stands alone, as a condition does."""
        if not (queue := self._nodes.get(head)):
            return Wait("")
        blocks, graph = self._blocks, self._heap.graph
        for node in self._referrers(queue):
            owner = graph.items[node]
            if self._size(owner) == 2 and self._child(owner, 1) == head:
                first = blocks.field(owner, 0)
                if first == _TRUE:
                    return Wait("mutex", self._variable(node))
                if first & 1 and first >> 62 == 2 and (port := self._port(node)) is not None:
                    return Wait("event channel", str(port))
            queues = self._child(owner, 1), self._child(owner, 2)
            if self._size(owner) == 3 and all(self._is_head(queue) for queue in queues):
                return Wait("mvar", self._variable(node))
        name = self._variable(queue)
        is_paused = name.startswith("Lwt.") or any(map(self._is_waking, self._referrers(queue)))
        return Wait(_READY) if is_paused else Wait("", name)

    def _is_waking(self, node: int) -> bool:
        """While Lwt wakes the paused promises, their queue is held by the loop that does so."""
        item = self._heap.graph.items[node]
        if self._size(item) and self._blocks.tag(item) == _CLOSURE_TAG:
            return self._name_at(self._blocks.field(item, 0)).startswith(_WAKING)
        return self._root_name(node, Kind.STACK_FRAME).startswith(_WAKING)

    def _is_head(self, block: int) -> bool:
        return self._size(block) == 2 and self._child(self._child(block, 1), 0) == block

    def _referrers(self, node: int) -> Iterator[int]:
        graph = self._heap.graph
        yield graph.parents[node]
        edge = graph.last_edges[node]
        while edge:
            yield graph.edge_sources[edge]
            edge = graph.earlier_edges[edge]

    def _port(self, node: int) -> int | None:
        items = self._heap.graph.items
        for array in (items[each] for each in self._referrers(node)):
            if (size := self._size(array)) in _PORTS:
                return next((n for n in range(size) if self._child(array, n) == items[node]), None)
        return None

    def _variable(self, node: int) -> str:
        name = self._root_name(self._heap.graph.parents[node], Kind.ROOT)
        return "" if name.startswith("[") else name

    def _root_name(self, node: int, kind: Kind) -> str:
        number, roots = self._heap.graph.items[node] - self._blocks.positions, self._heap.roots
        is_root = 0 <= number < len(roots) and roots[number].kind == kind
        return roots[number].holder.name if is_root else ""

    def _deadline(self, closure: int) -> int | None:
        blocks = self._blocks
        for timer in (self._child(closure, index) for index in range(2, _MAX_CAPTURED)):
            time = self._child(timer, 0)
            sizes = self._size(timer), self._size(time), self._size(self._child(timer, 2))
            if sizes == (3, 2, 1) and (blocks.tag(time), blocks.field(timer, 1)) == (
                _CUSTOM_TAG,
                _FALSE,
            ):
                return int(blocks.field(time, 1))
        return None

    def _name_at(self, code: int) -> str:
        holder = function_holder(self._program.runtime, self._program.function_at, code)
        return holder.name if holder else "Lwt"

    def _find_kind_by(self, code: int) -> str:
        name = self._name_at(code)
        return next((kind for start, kind in _KINDS.items() if name.startswith(start)), "")
