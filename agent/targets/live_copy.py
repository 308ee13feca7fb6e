"""Takes a snapshot of a running target: map first, then pause, copy and release."""

import pickle
import random
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, Protocol

import psutil

from agent.base.errors import AgentError
from agent.base.units import MICROSECOND, MILLISECOND, SECOND
from agent.supervise.runner import Runner
from agent.supervise.worker import SLICE, Worker, shared_integer
from agent.targets.snapshot import Snapshot
from symbolize.copied_memory import CopiedMemory
from symbolize.snapshot import IsReady, Range, Thread
from symbolize.words import PAGE_SIZE, ReadMemory

# A program may spend most of its time in the collector, and one collection may take seconds.
_PATIENCE = 10 * SECOND
_SHORTEST_WAIT, _LONGEST_WAIT = 200 * MICROSECOND, 100 * MILLISECOND
_MAX_STARTS = 3
_MAX_INTERRUPTIONS = 5


class Piece(NamedTuple):
    """Whole pages that are ready to be copied."""

    start: int
    end: int
    copy_into: Callable[[memoryview], int]
    """Returns how many bytes it copied, from the start on."""


class LiveTarget(Protocol):
    """All but `capacity`, `descriptors` and `rescue` run in the worker's process."""

    def capacity(self) -> int:
        """The most that a copy could take, in bytes."""

    def descriptors(self) -> Collection[int]: ...

    def begin(self) -> None: ...

    def read(self, address: int, size: int) -> bytes | None: ...

    def in_use(self, threads: list[Thread]) -> Iterable[Range]:
        """The writable memory that is in use now. Before the pause there are no `threads`."""

    def pieces(self, ranges: list[Range]) -> Iterator[Piece | None]:
        """What exists of these ranges, a few megabytes at a time. None only shows progress."""

    def is_stopped(self) -> bool:
        """Whether someone else holds it, so that waiting for a better moment is no use."""

    def pause(self) -> list[Thread] | None:
        """None if it could not be paused just now. Raises if it has ended."""

    def resume(self) -> bool:
        """False if it turns out to have run meanwhile. Harmless to repeat."""

    def end(self) -> None: ...

    def rescue(self) -> None:
        """The worker has been reaped: undo whatever it held."""


def take_live(
    runner: Runner,
    target: LiveTarget,
    glance: Snapshot,
    is_ready: IsReady,
    rest: ReadMemory | None = None,
) -> Snapshot:
    """`rest` gives the pages that need no copying."""
    memory = CopiedMemory(None, target.capacity())
    job = runner.start(_CopyWorker(runner, target, is_ready, memory))
    result = b""
    try:
        while not job.drained:
            runner.wait(SLICE)
            result += b"".join(job.take())
    finally:
        job.stop()
    memory.seal(rest)
    threads, ready, pause, copied = pickle.loads(result)
    return replace(glance, threads=threads, memory=memory, ready=ready, pause=pause, copied=copied)


def whole_pages(ranges: Iterable[Range]) -> list[Range]:
    """Sorted, and joined where they touch."""
    joined: list[Range] = []
    for start, end in sorted(ranges):
        if not 0 <= start < end <= 1 << 64:
            continue
        start, end = start - start % PAGE_SIZE, end + -end % PAGE_SIZE
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def without(ranges: list[Range], holes: list[Range]) -> list[Range]:
    """Both are sorted, and neither has overlaps."""
    left, index = [], 0
    for start, end in ranges:
        while index < len(holes) and holes[index][0] < end:
            if holes[index][0] > start:
                left.append((start, holes[index][0]))
            start = max(start, holes[index][1])
            if holes[index][1] > end:
                break
            index += 1
        if start < end:
            left.append((start, end))
    return left


def _require_room(ranges: Iterable[Range]) -> None:
    """Running dom0 out of memory would harm every guest."""
    size, available = sum(end - start for start, end in ranges), psutil.virtual_memory().available
    if size > available * 0.9:
        raise AgentError(
            f"the copy needs {size >> 20} MiB of memory, and this machine has {available >> 20} "
            "MiB to spare. For a domain, run `xl dump-core` and use --core on a larger machine"
        )


_Steps = Generator[int, None, None]
"""Yields how long to wait. With 0 it only lets the guardian hear from us, also during a pause."""


class _CopyWorker(Worker):
    def __init__(
        self, runner: Runner, target: LiveTarget, is_ready: IsReady, memory: CopiedMemory
    ) -> None:
        super().__init__(runner.clock)
        self._target = target
        self._is_ready = is_ready
        self._memory = memory
        self._random = random.Random(runner.new_seed())
        self._starts = shared_integer()
        self._steps = self._run()
        self._deadline = self._paused_at = self._paused_time = 0
        self._holding = False
        self._result = b""

    def descriptors(self) -> Collection[int]:
        return self._target.descriptors()

    def begin(self, frequency: int) -> None:
        self._starts[0] += 1
        if self._starts[0] > _MAX_STARTS:
            raise AgentError("copying the target's memory keeps stalling. It has been released")
        self._deadline = self.clock.now()
        self.count_duration_from(self._deadline)
        self._target.begin()
        self._memory.start_afresh(self._target.read)

    def work(self, frequency: int) -> bytes:
        until = self.clock.now() + SLICE
        while self.ending is None and (now := self.clock.now()) < until:
            if self._deadline > now:
                self.clock.sleep_until(min(self._deadline, until))
            else:
                self._advance()
        return b""

    @property
    def deadline(self) -> int:
        return self._deadline

    def step(self) -> None:
        self._advance()
        while self._holding:
            self._advance()

    def collect(self, frequency: int) -> bytes:
        return b""

    def suspend(self) -> None:
        self._release()

    def end(self) -> bytes:
        self._release()
        self._target.end()
        return self._result

    def rescue(self) -> None:
        self._target.rescue()

    def _advance(self) -> None:
        wait = next(self._steps, None)
        self._deadline = self.clock.now() + (wait or 0)
        if wait is None:
            self.ending = ""

    def _run(self) -> _Steps:
        prepared, ranges = [], whole_pages(self._target.in_use([]))
        _require_room(ranges)
        for piece in self._target.pieces(ranges):
            if piece:
                prepared.append((piece, self._reserve(piece)))
            yield 0
        give_up_at, wait, interruptions = self.clock.now() + _PATIENCE, _SHORTEST_WAIT, 0
        while interruptions < _MAX_INTERRUPTIONS:
            last_chance = self.clock.now() > give_up_at or self._target.is_stopped()
            self._memory.forget()
            self._paused_at, self._holding = self.clock.now(), True
            threads = self._target.pause()
            ready = threads is not None and self._is_ready(self._memory, threads)
            if threads is not None and (ready or last_chance):
                copied = yield from self._copy(ranges, prepared, threads)
                if self._release():
                    self._memory.check()
                    self._result = pickle.dumps((threads, ready, self._paused_time, copied))
                    return
                interruptions += 1
            else:
                self._release()
                interruptions += last_chance
            # At random, so as not to fall into step with the collector.
            yield self._random.randrange(wait, 2 * wait)
            wait = min(wait + wait // 4, _LONGEST_WAIT)
        raise AgentError("the target could not be held still for long enough. Try again")

    def _copy(
        self, ranges: list[Range], prepared: list[tuple[Piece, memoryview]], threads: list[Thread]
    ) -> Generator[int, None, int]:
        """Stops early if the pause has had to be released. Returns the bytes copied."""
        copied, failed = 0, []
        for piece, room in prepared:
            size = self._copy_piece(piece, room)
            copied += size
            if size < len(room):
                failed.append((piece.start + size, piece.end))
            yield 0
            if not self._holding:
                return copied
        wanted = whole_pages(self._target.in_use(threads))
        if added := without(wanted, without(ranges, failed)):
            _require_room(added)
            for extra in self._target.pieces(added):
                if extra:
                    copied += self._copy_piece(extra, self._reserve(extra))
                yield 0
                if not self._holding:
                    break
        return copied

    def _reserve(self, piece: Piece) -> memoryview:
        return self._memory.reserve(piece.start, piece.end - piece.start)

    def _copy_piece(self, piece: Piece, room: memoryview) -> int:
        size = piece.copy_into(room)
        self._memory.commit(piece.start, size, room)
        return size

    def _release(self) -> bool:
        """Whether the target has stood still since `pause`."""
        if not self._holding:
            return False
        still, self._holding = self._target.resume(), False
        self._paused_time += self.clock.now() - self._paused_at
        return still
