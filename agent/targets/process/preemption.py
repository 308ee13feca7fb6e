"""Walks the stacks that outgrow the kernel's copy: deep ones, and those of OCaml 5.

A thread of ours waits on each CPU. A sample there wakes it, and it takes the CPU before the sampled
thread has run another instruction. While it has the CPU, the other's memory is as it was sampled.
To that thread this is an ordinary preemption, which no system call notices.
"""

import os
import resource
import select
import struct
import threading
import time
from collections.abc import Sequence

from agent.base.units import SECOND
from agent.recording.facts import Tally
from agent.targets.process.process import wake_promptly
from agent.targets.process.rings import SAMPLE, Record, Ring
from agent.targets.process.stack_reader import Stack, StackReader
from agent.targets.process.status import read_state
from agent.targets.process.tree import ProcessTree

_SAMPLE = struct.Struct("<8xII8xQ")
_64_BITS = 2
# If we wake later than this, the kernel has let the thread run on.
_MAX_LATENCY = 200_000
# The threads go back to sleep when the copies have sufficed for this long.
_LINGER = 3 * SECOND
# If they have had no success for this many samples, a truncated stack is better than none.
_MIN_MISSES, _MISSES_TIME = 8, SECOND // 5


def sampled_thread(record: bytes) -> tuple[int, int]:
    """Its process and its id, or zeros for a kernel thread or a 32-bit one."""
    pid, thread, registers = _SAMPLE.unpack_from(record)
    return (pid, thread) if registers == _64_BITS else (0, 0)


class Preemption:
    """Whoever takes records from a ring holds `lock`, and adds them to `pending`."""

    def __init__(
        self,
        tree: ProcessTree,
        rings: Sequence[Ring],
        lock: threading.Lock,
        pending: list[Record],
        period: int,
    ) -> None:
        self._tree = tree
        self._lock = lock
        self._pending = pending
        self._threads: dict[Ring, threading.Thread | None] = dict.fromkeys(rings)
        self._wanted_until = 0
        self._misses = 0
        self._max_misses = max(_MISSES_TIME // period, _MIN_MISSES)
        # By a sample's time and thread: who walked it, its stack, and how long that took.
        self._stacks: dict[tuple[int, int], tuple[StackReader, Stack, int]] = {}

    def ask_for_more(self) -> bool:
        """A copy was not enough. Returns whether to leave that sample out, as others will do."""
        self._wanted_until = time.monotonic_ns() + _LINGER
        for ring, thread in self._threads.items():
            if not (thread and thread.is_alive()):
                thread = self._threads[ring] = threading.Thread(target=self._wait, args=[ring])
                thread.start()
        self._misses += 1
        return self._misses <= self._max_misses

    def take(self, when: int, thread: int, reader: StackReader, tally: Tally) -> Stack | None:
        """The stack of a sample, if it was walked in time and with the code of its moment."""
        walked_by, stack, pause = self._stacks.pop((when, thread), (None, None, 0))
        if walked_by is not reader:
            return None
        tally.add_pause(pause)
        self._misses = 0
        return stack

    def _wait(self, ring: Ring) -> None:
        try:
            os.sched_setaffinity(0, [ring.cpu])
        except OSError:  # The CPU is not in our cpuset.
            time.sleep(_LINGER / SECOND)
            return
        wake_promptly()
        with ring.waking():
            self._walk_samples(ring)

    def _walk_samples(self, ring: Ring) -> None:
        waiter = select.poll()
        waiter.register(ring.descriptor, select.POLLIN)
        while time.monotonic_ns() < self._wanted_until:
            switches = _own_switches()
            if any(events & select.POLLHUP for _, events in waiter.poll(1000)):
                # The thread that the ring was opened for has ended, and with it all its children.
                time.sleep(_LINGER / SECOND)
            with self._lock:
                records = ring.take()
                self._pending += records
                if records and records[-1][1] == SAMPLE:
                    self._walk(records[-1], ring.cpu, switches + 1)

    def _walk(self, sample: Record, cpu: int, switches: int) -> None:
        when, _, record = sample
        pid, thread = sampled_thread(record)
        member = self._tree.members.get(pid)
        reader = member and member.last_reader
        if not reader or time.monotonic_ns() - when > _MAX_LATENCY:
            return
        copied = reader.read_sample(thread, record, False)
        if not (copied and copied.outgrew_copy):
            return
        self._wanted_until = when + _LINGER
        stack = reader.read_sample(thread, record, True)
        # It has not run if we have not left this CPU since we woke, and it has gone to no other.
        # Reading /proc comes last, since it hands the interpreter's lock to other threads.
        if stack and _own_switches() == switches and read_state(pid, thread) == (b"R", cpu):
            self._stacks[when, thread] = reader, stack, time.monotonic_ns() - when


def _own_switches() -> int:
    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return usage.ru_nvcsw + usage.ru_nivcsw
