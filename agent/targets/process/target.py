# cython: language_level=3, boundscheck=False, wraparound=False
# mypy: disable-error-code="attr-defined, has-type"
"""Lets the sampler hold and read a Linux process, one thread at a time.

A thread stops only when it next leaves the kernel, so one that waits for a CPU or is deep in a
system call is not waited for. It is walked whenever it does stop, and a later tick reports it. So
is a stack in code that we may not know, once the process's mappings have been read again.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING

import cython
from cython.cimports.libc.errno import EPERM, errno
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.symbolize.unwind.rule import RIP, RSP

from agent.base.clock import Clock
from agent.base.units import MILLISECOND, SECOND
from agent.sampling.records import Kind
from agent.sampling.target import Target
from agent.targets.process.escort import Escort
from agent.targets.process.memory import ProcessMemory
from agent.targets.process.naps import Bed, Nap
from agent.targets.process.process import EXITED
from agent.targets.process.threads import Roster, Thread
from agent.targets.process.tracer import Tracer
from symbolize.unwind.end import End
from symbolize.unwind.walker import MAX_DEPTH

if TYPE_CHECKING:
    from cython.cimports.agent.sampling.target import Look

    from agent.targets.process.layout import Layout
    from agent.targets.process.naps import Stack
    from agent.targets.process.process import Process

_ON_CPU = cython.declare(cython.int, Kind.ON_CPU)
_WAITING = cython.declare(cython.int, Kind.WAITING)
_IDLE = cython.declare(cython.int, Kind.IDLE)
_ROOT = cython.declare(cython.int, End.ROOT)
_MAX_DEPTH = cython.declare(cython.int, MAX_DEPTH)
_PATIENCE = cython.declare(cython.longlong, MILLISECOND // 10)
# For a tick that has no successor to report late stacks, and well short of a stall.
_LONG_PATIENCE = cython.declare(cython.longlong, 300 * MILLISECOND)
_PATIENCE_BEFORE_REFRESH = cython.declare(cython.longlong, 10 * MILLISECOND)
# From taking a thread's CPU to reading the clock.
_OUR_WAKING = cython.declare(cython.longlong, 3_000)
_REFUSED_FOR_GOOD = cython.declare(cython.longlong, 200 * MILLISECOND)
_REFRESH_INTERVAL = cython.declare(cython.longlong, SECOND)
# After reading the mappings in vain, we wait this many times as long as that took, or its
# square if the only sign of new code is a truncated stack.
_REFRESH_BACKOFF = 20
_MOST_COPIES = 500
# CPU time that belongs to no thread we saw goes under this number, and so counts as unsampled.
_NOBODY = cython.declare(cython.int, 0)


class _WatchfulClock(Clock):
    """A thread that stops between two ticks must not wait for the next."""

    def sleep_until(self, deadline: cython.longlong) -> None:
        self.target.wait_until(deadline)
        Clock.sleep_until(self, deadline)


class ProcessTarget(Target):
    """With `idle`, sleeping threads get stacks too."""

    def __init__(self, process: "Process", layout: "Layout", idle: bool) -> None:
        self._memory = ProcessMemory()
        clock: _WatchfulClock = _WatchfulClock()
        clock.target = self
        super().__init__(clock, self._memory, layout.walker)
        self._process = process
        self._layout = layout
        self._idle = idle
        self._tracer = Tracer()
        self._escort = Escort()
        self._stacks = []  # type: list[Stack | None]
        self._chosen = []  # type: list[Thread]
        self._late = []  # type: list[tuple[Thread, Stack]]
        self._doubtful = []  # type: list[tuple[Thread, Stack]]
        # `dump` takes a single tick.
        self._wants_all = idle

    def descriptors(self) -> Collection[int]:
        return [*self._process.descriptors(), self._layout.descriptor]

    def begin(self) -> None:
        self._process.begin_sampling()
        self._roster = Roster(self._process.pid, self._process.threads_folder, self.clock.now())
        self._refresh()

    def survey(self) -> cython.int:
        thread: Thread
        now: cython.longlong = self.clock.now()
        self._roster.poll(now)
        self._surveyed = now
        del self._stacks[:], self._chosen[:]
        for thread in self._roster.threads.values():
            if self._idle or not self._stacks or not thread.is_dormant(now):
                self._look_at(thread)
            else:
                thread.listed = False
        if not self._chosen and not self._late and self._process.has_ended():
            self._ending = EXITED
        elif self._refused_since and now - self._refused_since > _REFUSED_FOR_GOOD:
            self._ending = self._process.refuse()
            self._refused_since = 0
        elif not self._roster.threads:
            self._refused_since = self._refused_since or now
        if self._ending:
            return -1
        for thread, stack in self._late:
            self._add_look(thread.id, _ON_CPU, thread.cpu_time_shown, stack)
        del self._late[:]
        self._add_look(_NOBODY, _WAITING, self._roster.written_off, None)
        return len(self._stacks)

    def hold(self) -> cython.bint:
        thread: Thread
        now: cython.longlong = self.clock.now()
        for thread in self._chosen:
            if self._tracer.interrupt(thread.id):
                self._outstanding += 1
                self._refused_since = 0
            elif errno == EPERM and not self._refused_since:
                self._refused_since = now
        while self._outstanding:
            number: cython.int = self._tracer.watch_for_stop(self.clock)
            if not number:
                break
            self._sample(number)
        self._collect(now + (_LONG_PATIENCE if self._wants_all else _PATIENCE), True)
        self._wants_all = False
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

    def release(self) -> cython.bint:
        """Each thread was let go as soon as it had been walked."""
        thread: Thread
        for thread in self._chosen:
            thread.look = -1
        self._outstanding = 0
        return True

    def wait_until(self, deadline: cython.longlong) -> cython.void:
        """Returns early when there is nothing to wait for."""
        if self._in_doubt and self.clock.now() >= self._next_refresh:
            self._refresh()
        self._collect(deadline, False)
        if self._escort.thread:
            thread = cython.cast(Thread, self._roster.threads.get(self._escort.thread))
            self._escort.keep_up(self._surveyed, thread is not None and not thread.asleep)

    def ending(self) -> str:
        return self._ending

    def tidy(self) -> None:
        if self.clock.now() - self._refreshed > _REFRESH_INTERVAL:
            self._refresh()

    def rest(self) -> None:
        self.wait_until(self.clock.now() + _LONG_PATIENCE)

    def end(self) -> None:
        self.rest()
        self._process.end_sampling()

    def rescue(self) -> None:
        """The kernel has let every thread go. A huge image may be what stalled the sampler."""
        if self._process.sampler_was_lost():
            self._layout.prepare(self._process.pid)

    def _add_look(
        self,
        thread: cython.int,
        state: cython.int,
        cpu_time: cython.longlong,
        stack: "Stack | None",
    ) -> cython.int:
        index: cython.int = len(self._stacks)
        self.reserve(index + 1)
        self.looks[index] = Look(
            thread=thread, state=state, wanted=stack is not None, cpu_time=cpu_time
        )
        self._stacks.append(stack)
        return index

    def _look_at(self, thread: Thread) -> cython.void:
        first: cython.bint = not self._stacks
        if not thread.listed:
            # A thread's CPU time counts from the first of an unbroken series of looks.
            self._add_look(thread.id, _WAITING, thread.cpu_time_shown, None)
            thread.listed = True
        if self._tracer.is_awaited(thread.id):
            # Its CPU time is shown together with the stack that stands for it.
            self._add_look(thread.id, _WAITING, thread.cpu_time_shown, None)
            thread.ticks_awaited += 1
            return
        thread.cpu_time_shown = thread.cpu_time + thread.inherited
        state: cython.int = _IDLE if thread.asleep else _ON_CPU if thread.ran else _WAITING
        index: cython.int = self._add_look(thread.id, state, thread.cpu_time_shown, None)
        if state == _ON_CPU:
            thread.nap = None
            self._choose(thread, index)
        elif state == _IDLE and self._idle:
            self._look_at_sleeper(thread, index)
        elif state == _IDLE and not (first and self._roster.all_asleep):
            # The process is idle when all of it is, and its first thread says so.
            self.looks[index].state = _WAITING

    def _choose(self, thread: Thread, index: cython.int) -> cython.void:
        self.looks[index].wanted = True
        thread.look = index
        thread.chosen_at = self._surveyed
        thread.cpu_time_then = thread.cpu_time
        thread.queued_time_then = thread.queued_time
        thread.ticks_awaited = 0
        self._chosen.append(thread)

    def _look_at_sleeper(self, thread: Thread, index: cython.int) -> cython.void:
        if thread.ran or thread.nap is None:
            bed = Bed.parse(thread.syscall())
            if not bed.sp:  # it has exited, but others of its process have not
                self.looks[index].state = _WAITING
                return
            if thread.nap is None or not thread.nap.lasts(bed, thread.runs):
                runs = thread.runs
                thread.nap = Nap(
                    bed, runs, self._walk_asleep(thread, bed), bed.allows_stop(thread.id)
                )
        stack = thread.nap.stack
        if stack is None:
            thread.nap = None
        elif stack[1] != _ROOT and thread.nap.may_stop:
            self._choose(thread, index)
        else:
            thread.ran = False
        # While the mappings are in doubt, the stack might get another library's names.
        if stack is not None and not self._in_doubt:
            self._stacks[index] = stack
            self.looks[index].wanted = True

    def _walk_asleep(self, thread: Thread, bed: Bed) -> "Stack | None":
        runs: cython.longlong = thread.runs
        memset(self._registers, 0, cython.sizeof(self._registers))
        self._registers[RSP] = bed.sp
        self._registers[RIP] = bed.pc
        depth: cython.int = self._walk(thread)
        if not thread.poll(self._surveyed) or thread.runs != runs:
            return None
        if not self._is_known(thread, depth):
            self._in_doubt = True
        return self._finish(depth)

    def _collect(self, deadline: cython.longlong, this_tick: cython.bint) -> cython.void:
        """Samples threads as they stop, until all have, or all that this tick interrupted."""
        number: cython.int
        while self._tracer.awaited and (self._outstanding or not this_tick):
            left: cython.longlong = deadline - self.clock.now()
            number = self._tracer.next_stop(left)
            if number:
                self._sample(number)
            elif left <= 0:
                break

    def _sample(self, number: cython.int) -> cython.void:
        """All that happens while a thread is stopped."""
        thread = cython.cast(Thread, self._roster.threads.get(number))
        depth: cython.int = 0
        if self._tracer.read_registers(number, self._registers) and thread is not None:
            depth = self._walk(thread)
            thread.read_counters()
        self._tracer.let_go(number)
        if depth:
            thread.ran = False
            self._file(thread, depth)

    def _walk(self, thread: Thread) -> cython.int:
        self._memory.enter(thread.id)
        return self.walker.walk_into(self._memory, self._registers, self._frames, _MAX_DEPTH)

    def _finish(self, depth: cython.int) -> "Stack":
        return cython.cast(cython.p_char, self._frames)[: 8 * depth], self.walker.end

    def _file(self, thread: Thread, depth: cython.int) -> cython.void:
        """Puts the stack that was just walked where it belongs."""
        queued: cython.bint = self._was_queued(thread) and not self._wants_all
        stack = self._finish(depth)
        known: cython.bint = self._is_known(thread, depth)
        in_time: cython.bint = thread.look >= 0 and self._outstanding
        self._outstanding -= in_time
        if thread.nap is not None:
            # It needs a CPU once more, to go back to sleep.
            thread.nap = Nap(thread.nap.bed, thread.runs + 1, stack, may_stop=False)
            if in_time:
                self._stacks[thread.look] = stack
        elif queued:
            if in_time:
                self.looks[thread.look].state = _WAITING
        elif in_time and known:
            self._count(thread)
            thread.cpu_time_shown = thread.cpu_time + thread.inherited
            self.looks[thread.look].cpu_time = thread.cpu_time_shown
            self._stacks[thread.look] = stack
        else:
            self._count(thread)
            copies = [(thread, stack)] * self._ticks_on_cpu(thread)
            (self._late if known else self._doubtful).extend(copies)
            self._in_doubt |= not known

    def _count(self, thread: Thread) -> cython.void:
        self._roster.bequeath(thread)
        self._samples += 1
        if self._tracer.in_call:
            self._escort.note_call(thread.id, self._samples, self._surveyed)

    def _is_known(self, thread: Thread, depth: cython.int) -> cython.bint:
        """A walk may also have been cut short by a return address in a library that is new."""
        suspicious: cython.bint = self._surveyed >= self._next_suspicion and not self._wants_all
        if suspicious and self.walker.end != _ROOT:
            return False
        return self._landmarks.vouch_for(thread.id, self._frames, depth)

    def _was_queued(self, thread: Thread) -> cython.bint:
        """Whether it was waiting for a CPU even before the tick, and so not because we took it.

        Such a thread stands where it last woke or was preempted, not where it spends its time.
        """
        return (
            thread.queued_time - thread.queued_time_then
            > self.clock.now() - thread.chosen_at + _OUR_WAKING
        )

    def _ticks_on_cpu(self, thread: Thread) -> int:
        """A stack cannot change during a system call, so it stands for each tick in that call."""
        waited = max(self.clock.now() - thread.chosen_at, 1)
        busy_share = min((thread.cpu_time - thread.cpu_time_then) / waited, 1)
        return min(1 + round(thread.ticks_awaited * busy_share), _MOST_COPIES)

    def _refresh(self) -> None:
        """Reads the mappings again. Stacks not yet reported are dropped if an image has changed."""
        thread: Thread
        # A thread that stops late must not then wait while we build an unwind table.
        self._collect(self.clock.now() + _PATIENCE_BEFORE_REFRESH, False)
        start = self.clock.now()
        changed = self._layout.refresh(self._roster.threads)
        self._landmarks = self._layout.landmarks
        self._refreshed = self.clock.now()
        wasted = 0 if changed else self._refreshed - start
        self._next_refresh = start + _REFRESH_BACKOFF * wasted
        self._next_suspicion = start + _REFRESH_BACKOFF**2 * wasted
        if changed:
            del self._late[:]
            for thread in self._roster.threads.values():
                thread.nap = None
        else:
            self._late += self._doubtful
        del self._doubtful[:]
        self._in_doubt = False
