# cython: language_level=3, boundscheck=False, wraparound=False
# mypy: disable-error-code="attr-defined, has-type"
"""Decides at each tick which of a process's threads to stop, and what each stack stands for.

A thread stops only when it next leaves the kernel, so one that waits for a CPU or is deep in a
system call is not waited for. It is walked whenever it does stop, and a later tick reports it. So
is a stack in code that we may not know, once the process's mappings have been read again.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING

import cython
from cython.cimports.libc.errno import EPERM, errno
from cython.cimports.libc.string import memcpy

from agent.base.clock import Clock
from agent.base.units import MILLISECOND
from agent.sampling.records import RecordKind
from agent.sampling.target import Target
from agent.targets.process.cpu_follower import CpuFollower
from agent.targets.process.process import EXITED
from agent.targets.process.sleepers import SleepStack
from agent.targets.process.stack_reader import StackReader
from agent.targets.process.threads import Thread, ThreadList
from agent.targets.process.tracer import Tracer
from symbolize.unwind.end import End

if TYPE_CHECKING:
    from cython.cimports.agent.sampling.target import ThreadStatus

    from agent.targets.process.mapping_tracker import MappingTracker
    from agent.targets.process.process import Process
    from agent.targets.process.sleepers import Stack

_ON_CPU = cython.declare(cython.int, RecordKind.ON_CPU)
_WAITING = cython.declare(cython.int, RecordKind.WAITING)
_IDLE = cython.declare(cython.int, RecordKind.IDLE)
_ROOT = cython.declare(cython.int, End.ROOT)
_STOP_TIMEOUT = cython.declare(cython.longlong, MILLISECOND // 10)
# For a tick that has no successor to report late stacks, and well short of a stall.
_LONG_STOP_TIMEOUT = cython.declare(cython.longlong, 300 * MILLISECOND)
_STOP_TIMEOUT_BEFORE_REFRESH = cython.declare(cython.longlong, 10 * MILLISECOND)
_MAX_REFUSAL_TIME = cython.declare(cython.longlong, 200 * MILLISECOND)
# CPU time that belongs to no thread we saw goes under this number, and so counts as unsampled.
_NO_THREAD = cython.declare(cython.int, 0)


class _CollectingClock(Clock):
    """Collects stops while it sleeps, so that a thread that stops late need not wait for a tick."""

    def sleep_until(self, deadline: cython.longlong) -> None:
        self.target.collect_until(deadline)
        Clock.sleep_until(self, deadline)


class ProcessTarget(Target):
    """With `idle`, sleeping threads get stacks too."""

    def __init__(self, process: "Process", tracker: "MappingTracker", idle: bool) -> None:
        clock: _CollectingClock = _CollectingClock()
        clock.target = self
        super().__init__(clock, tracker.address_space.memory, tracker.address_space.walker)
        self._process = process
        self._tracker = tracker
        self._idle = idle
        self._tracer = Tracer()
        self._reader = StackReader(tracker)
        self._cpu_follower = CpuFollower()
        self._stacks = []  # type: list[Stack | None]
        self._to_stop = []  # type: list[Thread]
        self._late_stacks = []  # type: list[tuple[Thread, Stack]]
        self._unverified_stacks = []  # type: list[tuple[Thread, Stack]]
        # `dump` takes a single tick.
        self._wait_for_all = idle

    def descriptors(self) -> Collection[int]:
        return [*self._process.descriptors(), self._tracker.descriptor]

    def begin(self) -> None:
        self._process.begin_sampling()
        self._thread_list = ThreadList(
            self._process.pid, self._process.threads_folder, self.clock.now()
        )
        self._refresh()

    def poll(self) -> cython.int:
        thread: Thread
        now: cython.longlong = self.clock.now()
        self._thread_list.poll(now)
        self._tick_time = now
        del self._stacks[:], self._to_stop[:]
        for thread in self._thread_list.threads.values():
            if self._idle or not self._stacks or not thread.is_dormant(now):
                self._poll_thread(thread)
            else:
                thread.listed = False
        if not self._to_stop and not self._late_stacks and self._process.has_ended():
            self._ending = EXITED
        elif self._refused_since and now - self._refused_since > _MAX_REFUSAL_TIME:
            self._ending = self._process.untraceable_ending()
            self._refused_since = 0
        elif not self._thread_list.threads:
            self._refused_since = self._refused_since or now
        if self._ending:
            return -1
        for thread, stack in self._late_stacks:
            self._add_status(thread.id, _ON_CPU, thread.reported_cpu_time, stack)
        del self._late_stacks[:]
        self._add_status(_NO_THREAD, _WAITING, self._thread_list.unattributed_time, None)
        return len(self._stacks)

    def pause(self) -> cython.bint:
        thread: Thread
        now: cython.longlong = self.clock.now()
        for thread in self._to_stop:
            if self._tracer.interrupt(thread.id):
                self._stops_due += 1
                self._refused_since = 0
            elif errno == EPERM and not self._refused_since:
                self._refused_since = now
        while self._stops_due:
            number: cython.int = self._tracer.spin_for_stop(self.clock)
            if not number:
                break
            self._sample(number)
        timeout: cython.longlong = _LONG_STOP_TIMEOUT if self._wait_for_all else _STOP_TIMEOUT
        self._collect_stops(now + timeout, True)
        self._wait_for_all = False
        return True

    def walk(
        self, index: cython.int, frames: cython.p_ulonglong, end: cython.p_uchar
    ) -> cython.int:
        stack = self._stacks[index]
        if stack is None:
            return 0
        content: bytes = stack[0]
        end[0] = stack[1]
        memcpy(frames, cython.cast(cython.p_char, content), len(content))
        return len(content) >> 3

    def resume(self) -> cython.bint:
        """Each thread was detached as soon as it had been walked."""
        thread: Thread
        for thread in self._to_stop:
            thread.status_index = -1
        self._stops_due = 0
        return True

    def collect_until(self, deadline: cython.longlong) -> cython.void:
        """Returns early when there is nothing to wait for."""
        if self._reader.needs_refresh():
            self._refresh()
        self._collect_stops(deadline, False)
        if self._cpu_follower.thread:
            thread = cython.cast(Thread, self._thread_list.threads.get(self._cpu_follower.thread))
            self._cpu_follower.follow(self._tick_time, thread is not None and not thread.asleep)

    def ending(self) -> str:
        return self._ending

    def maintain(self) -> None:
        if self._reader.routine_refresh_is_due():
            self._refresh()

    def detach(self) -> None:
        self.collect_until(self.clock.now() + _LONG_STOP_TIMEOUT)

    def end(self) -> None:
        self.detach()
        self._process.end_sampling()

    def rescue(self) -> None:
        """The kernel has detached every thread. A huge image may be what stalled the sampler."""
        if self._process.sampler_died():
            self._tracker.prepare(self._process.pid)

    def _add_status(
        self,
        thread: cython.int,
        state: cython.int,
        cpu_time: cython.longlong,
        stack: "Stack | None",
    ) -> cython.int:
        index: cython.int = len(self._stacks)
        self.reserve(index + 1)
        self.statuses[index] = ThreadStatus(
            thread=thread, state=state, wanted=stack is not None, cpu_time=cpu_time
        )
        self._stacks.append(stack)
        return index

    def _poll_thread(self, thread: Thread) -> cython.void:
        first: cython.bint = not self._stacks
        if not thread.listed:
            # A thread's CPU time counts from the first of an unbroken series of polls.
            self._add_status(thread.id, _WAITING, thread.reported_cpu_time, None)
            thread.listed = True
        if self._tracer.is_awaited(thread.id):
            # Its CPU time is shown together with the stack that stands for it.
            self._add_status(thread.id, _WAITING, thread.reported_cpu_time, None)
            thread.ticks_awaited += 1
            return
        state: cython.int = _IDLE if thread.asleep else _ON_CPU if thread.ran else _WAITING
        index: cython.int = self._add_status(thread.id, state, thread.report_cpu_time(), None)
        if state == _ON_CPU:
            thread.sleep_stack = None
            self._request_stop(thread, index)
        elif state == _IDLE and self._idle:
            self._poll_sleeper(thread, index)
        elif state == _IDLE and not (first and self._thread_list.all_asleep):
            # The process is idle when all of it is, and its first thread says so.
            self.statuses[index].state = _WAITING

    def _request_stop(self, thread: Thread, index: cython.int) -> cython.void:
        self.statuses[index].wanted = True
        thread.note_interrupt(index, self._tick_time)
        self._to_stop.append(thread)

    def _poll_sleeper(self, thread: Thread, index: cython.int) -> cython.void:
        if not self._reader.read_sleeper(thread, self._tick_time, self._wait_for_all):
            # It has exited, but other threads of its process have not.
            self.statuses[index].state = _WAITING
            return
        stack = thread.sleep_stack.stack
        if stack is None:
            thread.sleep_stack = None
        elif stack[1] != _ROOT and thread.sleep_stack.may_stop:
            self._request_stop(thread, index)
        else:
            thread.ran = False
        # With stale mappings, the stack might get another library's names.
        if stack is not None and not self._reader.stale:
            self._stacks[index] = stack
            self.statuses[index].wanted = True

    def _collect_stops(self, deadline: cython.longlong, this_tick: cython.bint) -> cython.void:
        """Samples threads as they stop, until all have, or all that this tick interrupted."""
        number: cython.int
        while self._tracer.awaited and (self._stops_due or not this_tick):
            left: cython.longlong = deadline - self.clock.now()
            number = self._tracer.next_stop(left)
            if number:
                self._sample(number)
            elif left <= 0:
                break

    def _sample(self, number: cython.int) -> cython.void:
        """All that happens while a thread is stopped."""
        thread = cython.cast(Thread, self._thread_list.threads.get(number))
        walkable: cython.bint = (
            self._tracer.read_registers(number, self._reader.registers) and thread is not None
        )
        if walkable:
            self._reader.walk(thread)
            thread.read_counters()
        self._tracer.detach(number)
        if walkable:
            thread.ran = False
            self._assign_stack(thread)

    def _assign_stack(self, thread: Thread) -> cython.void:
        """Gives the stack that was just walked to this tick or a later one, or drops it."""
        queued: cython.bint = thread.was_queued(self.clock.now()) and not self._wait_for_all
        stack = self._reader.stack()
        verified: cython.bint = self._reader.verify(thread, self._tick_time, self._wait_for_all)
        in_time: cython.bint = thread.status_index >= 0 and self._stops_due
        self._stops_due -= in_time
        if thread.sleep_stack is not None:
            # It needs a CPU once more, to go back to sleep.
            thread.sleep_stack = SleepStack(
                thread.sleep_stack.call, thread.runs + 1, stack, may_stop=False
            )
            if in_time:
                self._stacks[thread.status_index] = stack
        elif queued:
            if in_time:
                self.statuses[thread.status_index].state = _WAITING
        elif in_time and verified:
            self._count_sample(thread)
            self.statuses[thread.status_index].cpu_time = thread.report_cpu_time()
            self._stacks[thread.status_index] = stack
        else:
            self._count_sample(thread)
            copies = [(thread, stack)] * thread.ticks_on_cpu(self.clock.now())
            (self._late_stacks if verified else self._unverified_stacks).extend(copies)
            self._reader.stale |= not verified

    def _count_sample(self, thread: Thread) -> cython.void:
        self._thread_list.credit_unseen_time(thread)
        self._samples += 1
        if self._tracer.in_call:
            self._cpu_follower.note_system_call(thread.id, self._samples, self._tick_time)

    def _refresh(self) -> None:
        """Reads the mappings again. Stacks not yet reported are dropped if an image has changed."""
        thread: Thread
        # A thread that stops late must not then wait while we build an unwind table.
        self._collect_stops(self.clock.now() + _STOP_TIMEOUT_BEFORE_REFRESH, False)
        if self._reader.refresh(self._thread_list.threads):
            del self._late_stacks[:]
            for thread in self._thread_list.threads.values():
                thread.sleep_stack = None
        else:
            self._late_stacks += self._unverified_stacks
        del self._unverified_stacks[:]
