"""Finds every task that waits, in a snapshot's live heap.

A *task* starts at a waiter of a promise that no other waiter will resolve, and its stack follows
the promises outward. That passes one waiter of each promise. Any other starts a task of its own.
"""

from collections.abc import Iterator
from typing import NamedTuple

from symbolize.errors import HeapError
from symbolize.ocaml.heap.analysis import LiveHeap, Program, Progress
from symbolize.ocaml.heap.shapes import is_pending_promise
from symbolize.ocaml.lwt.promises import Promises
from symbolize.ocaml.lwt.sites import LwtCode
from symbolize.ocaml.lwt.waits import Wait, Waits
from symbolize.unwind.end import End
from symbolize.unwind.walker import MAX_DEPTH

_MAX_WAITERS = 2_000_000
_MAX_UNREADABLE = 100
_READS_FOR_A_CHAIN = 8192
_READS_FOR_A_BLOCK = 32


class Task(NamedTuple):
    wait: Wait
    stack: tuple[int, ...]
    """Lookup addresses, innermost first."""
    end: End
    address: int
    """It is the same in the next snapshot, unless the collector has moved the task."""
    is_young: bool


class _Waiter(NamedTuple):
    closure: int
    function: int
    result: int


def find_tasks(
    program: Program, lwt: LwtCode | None, progress: Progress
) -> tuple[list[Task], list[str]]:
    """Also gives notes on what is missing."""
    heap = LiveHeap(program, progress)
    tasks, notes = list(_fibers(heap)), heap.notes("some tasks may be missing")
    if lwt:
        finder = _PromiseTasks(program, heap, lwt)
        tasks += finder.tasks()
        if finder.unreadable:
            notes.append(f"the waiters of {finder.unreadable:,} promises could not be read")
    program.memory.check()
    return tasks, notes


def _fibers(heap: LiveHeap) -> Iterator[Task]:
    """Of a continuation that has been resumed, no stack is left."""
    blocks = heap.blocks
    for block in (item for item in heap.graph.outside if item < blocks.positions):
        frames = heap.stacks.of_fiber(blocks.field(block, 0) - 1)
        if stack := tuple(frame.address for frame in frames if frame.address):
            end = End.TOO_DEEP if len(stack) > MAX_DEPTH or heap.stacks.cut_short else End.ROOT
            place = blocks.address(block), blocks.is_young(block)
            yield Task(Wait("fiber"), stack[:MAX_DEPTH], end, *place)


class _PromiseTasks:
    """Promises go by their addresses."""

    def __init__(self, program: Program, heap: LiveHeap, lwt: LwtCode) -> None:
        self.unreadable = 0
        self._program, self._heap = program, heap
        self._promises = Promises(lwt, program.runtime.bias)
        self._waiters = dict(self._read_waiters())
        self._next = {
            promise: next((waiter for waiter in waiters if waiter.result), waiters[0])
            for promise, waiters in self._waiters.items()
        }
        self._passed: set[int] = set()

    def tasks(self) -> Iterator[Task]:
        results = {waiter.result for waiters in self._waiters.values() for waiter in waiters}
        waits = Waits(self._program, self._heap, self._waiters.keys() - results)
        for promise, waiters in self._waiters.items():
            followed = self._next[promise]
            others = [each for each in waiters if each.result and each is not followed]
            if promise in results:
                yield from (self._task(waiter, Wait("shared promise")) for waiter in others)
                continue
            self._passed.add(promise)
            for waiter in (followed, *others):
                task = self._task(waiter, Wait(""))
                wait, maker = waits.of(promise, task.stack)
                yield task._replace(wait=wait, stack=(maker, *task.stack) if maker else task.stack)
        # What no task has passed can be resolved only by itself.
        for promise, waiter in self._next.items():
            if promise not in self._passed:
                task = self._task(waiter, Wait("cycle of promises"))
                yield task._replace(end=End.ROOT) if task.end == End.TOO_DEEP else task

    def _read_waiters(self) -> Iterator[tuple[int, list[_Waiter]]]:
        """Of each pending promise that has any."""
        blocks, graph, count = self._heap.blocks, self._heap.graph, 0
        positions, reads = blocks.positions, _READS_FOR_A_CHAIN + _READS_FOR_A_BLOCK * graph.count
        for block in graph.items[1 : graph.count]:
            if block < positions and is_pending_promise(blocks, block):
                self._promises.values.begin(self._program.memory, reads)
                found = self._promises.waiters(address := blocks.address(block))
                self.unreadable += found is None
                count += len(found or ())
                if self.unreadable > _MAX_UNREADABLE or count > _MAX_WAITERS:
                    raise HeapError("the lists of its promises' waiters are damaged, or too long")
                if found:
                    yield address, list(map(_Waiter._make, found))

    def _task(self, waiter: _Waiter, wait: Wait) -> Task:
        promise = waiter.result
        while promise in self._next and promise not in self._passed:
            self._passed.add(promise)
            promise = self._next[promise].result
        self._promises.values.begin(self._program.memory, _READS_FOR_A_CHAIN)
        stack, end = self._promises.chain(waiter.function, waiter.result)
        blocks = self._heap.blocks
        is_young = blocks.is_young(blocks.find(waiter.closure))
        return Task(wait, tuple(stack), end, waiter.closure, is_young)
