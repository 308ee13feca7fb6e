"""Samples the time that threads spend asleep, from what /proc shows of them."""

import random
import time
from contextlib import suppress
from typing import NamedTuple

from agent.base.units import SECOND
from agent.targets.process.calls import BlockedCall
from agent.targets.process.sampler import ProcessSampler
from agent.targets.process.stack_reader import Stack
from agent.targets.process.status import read_state, read_usage
from agent.targets.process.tree import Member
from symbolize.unwind.end import End

_SHORTEST_PERIOD = SECOND // 49
# After a look we wait this many times as long as it took, which matters with thousands of threads.
_BACKOFF = 20
_AWAKE = (b"R", b"t")
_NO_STACK = Stack(b"", End.ROOT, False)
# A stop gives a thread a CPU twice: to stop, and to go back to sleep.
_RUNS_PER_STOP = 2


class _Sleep(NamedTuple):
    place: tuple[int, int]
    runs: int
    """It has woken if it has had a CPU more often than this."""
    stack: Stack | None


class Sleepers:
    """With `stacks`, each sleeping thread is sampled. Otherwise only a wholly idle tree is."""

    def __init__(self, sampler: ProcessSampler, stacks: bool, now: int) -> None:
        self.deadline = now
        self._sampler = sampler
        self._stacks = stacks
        self._period = max(sampler.collector.period, _SHORTEST_PERIOD)
        self._looked_at = now
        self._last_awake = (0, 0)
        self._sleeps: dict[int, _Sleep] = {}

    def look(self) -> None:
        now, started = time.monotonic_ns(), time.thread_time_ns()
        collector, weight = self._sampler.collector, now - self._looked_at
        if self._stacks:
            earlier, self._sleeps = self._sleeps, {}
            for member, thread in collector.tree.threads():
                with suppress(OSError):
                    if sleep := self._read(member, thread, earlier.get(thread)):
                        self._sleeps[thread] = sleep
                        collector.add_idle(now, member, thread, sleep.stack or _NO_STACK, weight)
        elif (root := collector.tree.members.get(collector.tree.root)) and self._all_asleep():
            collector.add_idle(now, root, root.pid, _NO_STACK, weight)
        gap = max(self._period, min(_BACKOFF * (time.thread_time_ns() - started), SECOND))
        self._looked_at, self.deadline = now, now + round(gap * random.uniform(0.5, 1.5))

    def _all_asleep(self) -> bool:
        if read_state(*self._last_awake)[0] in _AWAKE:
            return False
        for member, thread in self._sampler.tree.threads():
            if read_state(member.pid, thread)[0] in _AWAKE:
                self._last_awake = member.pid, thread
                return False
        return True

    def _read(self, member: Member, thread: int, earlier: _Sleep | None) -> _Sleep | None:
        usage, call = read_usage(thread), BlockedCall.of(thread)
        if not (usage and call):
            return None
        place = call.sp, call.pc
        if earlier and earlier.place == place and usage.runs <= earlier.runs:
            return earlier
        reader = member.reader(thread)
        stack = reader.read(thread, call.registers)
        if read_usage(thread) != usage or read_state(member.pid, thread)[0] in _AWAKE:
            return None
        # Code with frame pointers needs rbp, which /proc does not show.
        truncated = stack and stack.end != End.ROOT
        if truncated and (registers := self._sampler.sleeping_registers(member.pid, thread)):
            return _Sleep(place, usage.runs + _RUNS_PER_STOP, reader.read(thread, registers))
        return _Sleep(place, usage.runs, stack)
