# cython: language_level=3, boundscheck=False, wraparound=False
# mypy: disable-error-code="attr-defined, has-type"
"""Walks a thread's stack, and tells whether the mappings that it was walked with still hold."""

from collections.abc import Iterable

import cython
from cython.cimports.libc.string import memset
from cython.cimports.symbolize.x86_64.registers import RIP, RSP

from agent.base.clock import Clock
from agent.base.units import SECOND
from agent.targets.process.mapping_tracker import MappingTracker
from agent.targets.process.signatures import SignatureTable
from agent.targets.process.sleepers import BlockedCall, SleepStack, Stack
from agent.targets.process.threads import Thread
from symbolize.unwind.end import End
from symbolize.unwind.walker import MAX_DEPTH

_ROOT = cython.declare(cython.int, End.ROOT)
_MAX_DEPTH = cython.declare(cython.int, MAX_DEPTH)
_REFRESH_INTERVAL = cython.declare(cython.longlong, SECOND)
# After reading the mappings in vain, we wait this many times as long as that took, or its
# square if the only sign of new code is a truncated stack.
_REFRESH_BACKOFF = 20


class StackReader:
    """`stale` says that a stack has cast doubt on the mappings since they were last read."""

    def __init__(self, tracker: MappingTracker) -> None:
        self._tracker = tracker
        self._clock = Clock()
        self._memory = tracker.address_space.memory
        self._walker = tracker.address_space.walker
        self._signatures = SignatureTable()

    def walk(self, thread: Thread) -> cython.void:
        """Starts from `registers`. Nothing else here runs while a thread is stopped."""
        self._memory.begin_walk(thread.id)
        self._depth = self._walker.walk_into(self._memory, self.registers, self._frames, _MAX_DEPTH)

    def stack(self) -> "Stack":
        """The result of the last walk."""
        return cython.cast(cython.p_char, self._frames)[: 8 * self._depth], self._walker.end

    def verify(
        self, thread: Thread, now: cython.longlong, accept_truncated: cython.bint
    ) -> cython.bint:
        """Whether the last walk stayed in known code that is still there.

        A truncated one is suspect too: a return address in a new library may have cut it short.
        """
        suspicious: cython.bint = now >= self._accept_truncated_until and not accept_truncated
        if suspicious and self._walker.end != _ROOT:
            return False
        return self._signatures.matches(thread.id, self._frames, self._depth)

    def read_sleeper(
        self, thread: Thread, now: cython.longlong, accept_truncated: cython.bint
    ) -> cython.bint:
        """Brings its `sleep_stack` up to date without stopping it. False if it has exited."""
        if thread.ran or thread.sleep_stack is None:
            call = BlockedCall.parse(thread.syscall())
            if not call.sp:
                return False
            if thread.sleep_stack is None or not thread.sleep_stack.is_valid(call, thread.runs):
                runs = thread.runs
                stack = self._walk_asleep(thread, call, now, accept_truncated)
                thread.sleep_stack = SleepStack(call, runs, stack, call.allows_stop(thread.id))
        return True

    def _walk_asleep(
        self,
        thread: Thread,
        call: BlockedCall,
        now: cython.longlong,
        accept_truncated: cython.bint,
    ) -> "Stack | None":
        """None if it woke meanwhile."""
        runs: cython.longlong = thread.runs
        memset(self.registers, 0, cython.sizeof(self.registers))
        self.registers[RSP] = call.sp
        self.registers[RIP] = call.pc
        self.walk(thread)
        if not thread.poll(now) or thread.runs != runs:
            return None
        if not self.verify(thread, now, accept_truncated):
            self.stale = True
        return self.stack()

    def needs_refresh(self) -> cython.bint:
        return self.stale and self._clock.now() >= self._next_refresh

    def routine_refresh_is_due(self) -> bool:
        return self._clock.now() > self._next_routine_refresh

    def refresh(self, threads: Iterable[int]) -> bool:
        """Reads the mappings again. Returns whether an image has changed."""
        start = self._clock.now()
        changed = self._tracker.refresh(threads)
        self._signatures = SignatureTable(self._tracker.address_space.modules)
        end = self._clock.now()
        wasted = 0 if changed else end - start
        # Mappings come in bursts, and no stack will ever point into a jitdump that came too late.
        interval = _REFRESH_BACKOFF * wasted if changed or self.stale else _REFRESH_INTERVAL
        self._next_routine_refresh = end + min(interval, _REFRESH_INTERVAL)
        self._next_refresh = start + _REFRESH_BACKOFF * wasted
        self._accept_truncated_until = start + _REFRESH_BACKOFF**2 * wasted
        self.stale = False
        return changed
