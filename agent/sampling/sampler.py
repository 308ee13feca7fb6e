# cython: language_level=3, boundscheck=False, wraparound=False
"""Takes the samples. While the target is paused, nothing runs here but the walk."""

from typing import TYPE_CHECKING

import cython
from cython.cimports.libc.stdlib import free, realloc
from cython.cimports.libc.string import memcpy
from cython.cimports.symbolize.ocaml.lwt.callback import State

from agent.base.units import MILLISECOND, SECOND
from agent.sampling.records import RECORD, RecordKind
from agent.sampling.schedule import Schedule
from agent.sampling.target import Target
from symbolize.unwind.walker import MAX_DEPTH

if TYPE_CHECKING:
    from cython.cimports.agent.sampling.sampler import Record
    from cython.cimports.agent.sampling.target import ThreadStatus

# Xen lets a rival that gets a paused vCPU's CPU keep it for a millisecond. At this rate the vCPU
# has three more to win that time back before the next pause.
CONTENDED_RATE = 249

_TICK = cython.declare(cython.int, RecordKind.TICK)
_LOOK = cython.declare(cython.int, RecordKind.LOOK)
_LWT = cython.declare(cython.int, RecordKind.LWT)
_PAUSE = cython.declare(cython.int, RecordKind.PAUSE)
_LARGEST_STATUS = cython.declare(
    cython.size_t, 2 * RECORD.size + 8 * MAX_DEPTH + cython.sizeof(State)
)
_PASSED = cython.declare(cython.int, RecordKind.PASSED)
# `run` hands over early past this size, so that deep stacks never pile up.
_LARGEST_SLICE = cython.declare(cython.size_t, 1 << 20)
_WORTH_SLEEPING = cython.declare(cython.longlong, 5 * MILLISECOND)


class Sampler:
    """Ticks on a schedule and collects `records`, which `take` hands over."""

    def __init__(self, target: Target, frequency: int, seed: int) -> None:
        self._target = target
        self._clock = target.clock
        self._buffer = cython.NULL
        self._size = self._capacity = 0
        self._watched, self._time_off_cpu = -1, 0
        self.ended = False
        self.schedule = Schedule(SECOND // frequency, self._clock.now(), seed)
        self.set_frequency(frequency)
        self._add_statuses(self._poll(RecordKind.START, self._clock.now()))

    def __dealloc__(self) -> None:
        free(self._buffer)

    def set_frequency(self, frequency: int) -> None:
        """Called several times a second, which is also how the rate follows contention."""
        sharing: cython.int = self._target.sharing
        self._target.period = SECOND // (min(frequency, CONTENDED_RATE) if sharing else frequency)
        self.schedule.set_period(self._target.period)
        self._reserve(RECORD.size)
        self._add(RecordKind.PERIOD, self.schedule.period, sharing)

    def deadline(self) -> cython.longlong:
        """When the next step is due."""
        look_at: cython.longlong = self._target.look_at
        return min(look_at, self.schedule.deadline) if look_at else self.schedule.deadline

    def run(self, until: cython.longlong) -> None:
        """Take each step that is due before `until`, and return at about that time."""
        while self.deadline() < until:
            if self.ended or self._size > _LARGEST_SLICE:
                return
            self._clock.sleep_until(self.deadline())
            self.step()
        # With a step close ahead, the time just after this one is the best for other work.
        if self.deadline() - until > _WORTH_SLEEPING and not self.ended:
            self._clock.sleep_until(until)

    def step(self) -> None:
        """A tick, or a look that the target has asked for before it."""
        now: cython.longlong = self._clock.now()
        if max(now, self.deadline()) < self.schedule.deadline:
            self._sample(self._poll(_LOOK, now))
        else:
            count: cython.int = self._poll(_TICK, now)
            self._watch_loss(now, count)
            pause: cython.longlong = self._sample(count)
            self.schedule.advance(self._clock.now(), pause)

    def stop(self) -> None:
        """Account for the CPU time since the last tick."""
        if not self.ended:
            self._add_statuses(self._poll(RecordKind.STOP, self._clock.now()))

    def take(self) -> bytes:
        records: bytes = cython.cast(cython.p_char, self._buffer)[: self._size]
        self._size = 0
        return records

    def _poll(self, kind: cython.int, now: cython.longlong) -> cython.int:
        count: cython.int = self._target.look() if kind == _LOOK else self._target.poll()
        self.ended = count < 0
        if self.ended:
            return 0
        self._reserve((count + 1) * cython.sizeof(Record))
        self._add(kind, now, 0 if kind == _LOOK else self.schedule.arrive(now))
        return count

    def _watch_loss(self, now: cython.longlong, count: cython.int) -> None:
        """Tells the schedule what the last pause cost, by a thread that ran at both ticks."""
        index: cython.int
        statuses: cython.pointer[ThreadStatus] = self._target.statuses
        watched: cython.int = self._watched
        self._watched = -1
        if 0 <= watched < count and statuses[watched].state == _PASSED:
            self.schedule.note_loss(now - statuses[watched].cpu_time - self._time_off_cpu)
        for index in range(count):
            if statuses[index].state == _PASSED:
                self._watched, self._time_off_cpu = index, now - statuses[index].cpu_time

    def _sample(self, count: cython.int) -> cython.longlong:
        """Adds a poll's statuses. Returns for how long that paused the target."""
        index: cython.int
        wanted: cython.int = 0
        for index in range(count):
            wanted += self._target.statuses[index].wanted
        if not wanted:
            self._add_statuses(count)
            return 0
        self._reserve(wanted * _LARGEST_STATUS + (count + 1) * cython.sizeof(Record))
        return self._take_stacks(count)

    def _take_stacks(self, count: cython.int) -> cython.longlong:
        """Adds the statuses, with stacks. Returns an upper bound on the length of the pause."""
        index: cython.int
        target: Target = self._target
        before: cython.size_t = self._size
        start: cython.longlong = self._clock.now()
        if not target.pause():
            self._add_statuses(count)
            return 0
        for index in range(count):
            status: cython.pointer[ThreadStatus] = target.statuses + index
            record: cython.pointer[Record] = self._add(status.state, status.cpu_time, status.thread)
            if status.wanted:
                frames = cython.cast(cython.p_ulonglong, record + 1)
                record.depth = target.walk(index, frames, cython.address(record.end))
                # The target may know better, now that it has the thread still.
                record.kind, record.value = status.state, status.cpu_time
                self._size += 8 * record.depth
                if target.lwt_size and target.callbacks is not None:
                    record = self._add(_LWT, 0, 0)
                    record.depth = target.lwt_size >> 3
                    memcpy(record + 1, cython.address(target.callbacks.state), target.lwt_size)
                    self._size += target.lwt_size
        if not target.resume():
            self._size = before
            self._add_statuses(count)
        pause: cython.longlong = self._clock.now() - start
        self._add(_PAUSE, pause, 0)
        return pause

    def _add(
        self, kind: cython.int, value: cython.longlong, number: cython.uint
    ) -> cython.pointer[Record]:
        record = cython.cast(cython.pointer[Record], self._buffer + self._size)
        record[0] = Record(value=value, number=number, kind=kind, end=0, depth=0)
        self._size += cython.sizeof(Record)
        return record

    def _add_statuses(self, count: cython.int) -> None:
        index: cython.int
        for index in range(count):
            status: cython.pointer[ThreadStatus] = self._target.statuses + index
            self._add(status.state, status.cpu_time, status.thread)

    def _reserve(self, size: cython.size_t) -> None:
        if self._size + size > self._capacity:
            self._capacity = 2 * (self._size + size)
            grown = realloc(self._buffer, self._capacity)
            if grown == cython.NULL:
                raise MemoryError
            self._buffer = cython.cast(cython.p_uchar, grown)
