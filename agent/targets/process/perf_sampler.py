"""Samples with perf events. No thread is stopped, traced or sent a signal, so none can notice.

At each tick the kernel copies a thread's registers and the top of its stack. The same buffers tell
of each fork, exec and mapping, so a sample is walked with the code of its own moment.
"""

import os
import struct
import threading
import time
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter

from agent.base.errors import AgentError
from agent.base.units import SECOND
from agent.targets.process import rings
from agent.targets.process.calls import BlockedCall
from agent.targets.process.collector import Collector
from agent.targets.process.maps import Mapping
from agent.targets.process.perf_events import EVERY, Access, Flag, open_timer
from agent.targets.process.preemption import Preemption, sampled_thread
from agent.targets.process.rings import Record, rings_for_cpus, rings_for_threads
from agent.targets.process.sampler import ProcessSampler
from agent.targets.process.stop import stop_threads
from agent.targets.process.tree import Member
from symbolize.unwind.end import End

_TASK = struct.Struct("<8xIIII")  # the process, its parent, the thread and its parent
_COMM = struct.Struct("<4xH2xII")
_MMAP2 = struct.Struct("<8xI4xQQQ8xQ16x")
_LOST = struct.Struct("<16xQ")
_IS_EXEC = 1 << 13
_MAX_PENDING = 4000
_FIRST_SLEEP = SECOND // 500
# In an exec, a thread stands in code that is gone. Elsewhere that means that code was moved.
_SCAN_INTERVAL = SECOND // 4

_NO_KERNEL_TIME = (
    "Time in the kernel counts as unsampled, since kernel.perf_event_paranoid hides it. To see "
    "it, use sudo or launch the command."
)


class PerfSampler(ProcessSampler):
    """If `launching`, the tree's root is our own child, which is about to exec the command."""

    def __init__(self, collector: Collector, access: Access, launching: bool) -> None:
        super().__init__(collector)
        flags = Flag.INHERIT | (Flag.USER_ONLY if access == Access.USER_MODE else 0)
        if launching:
            flags |= Flag.DISABLED | Flag.ENABLE_ON_EXEC
            self.tree.add(self.tree.root, "", [])
        # A thread's own timer starts with the thread, and so misses all that end within a period.
        everywhere = access == Access.EVERY_CPU
        self._rings = rings_for_cpus(collector.period) if everywhere else []
        if not launching:
            self.tree.scan()
        threads = sorted(thread for _, thread in self.tree.threads())
        self._counters: list[int] = []
        for thread in list(threads):
            try:
                self._counters.append(open_timer(thread, EVERY, 0, flags))
            except (ProcessLookupError, PermissionError):
                threads.remove(thread)
        self._rings = self._rings or rings_for_threads(threads, collector.period, flags)
        if access == Access.USER_MODE:
            collector.notes.append(_NO_KERNEL_TIME)
        self._room_time = min((ring.samples for ring in self._rings), default=2) * collector.period
        self._counted = 0
        self._started = time.monotonic_ns()
        self._scan_after = self._started + _SCAN_INTERVAL
        self._lock = threading.Lock()
        self._pending: list[Record] = []
        self._preemption = Preemption(
            self.tree, self._rings, self._lock, self._pending, collector.period
        )

    def run(self, until: int) -> None:
        while True:
            time.sleep(self._time_to_sleep(until) / SECOND)
            now = time.monotonic_ns()
            counted = sum(int.from_bytes(os.read(each, 8), "little") for each in self._counters)
            self.keep_up()
            # What led up to a record is in some buffer by the time that the record has.
            with self._lock:
                self._pending.sort(key=itemgetter(0))
                count = bisect_right(self._pending, now, key=itemgetter(0))
                records = self._pending[:count]
                del self._pending[:count]
            for record in records:
                self._handle(*record)
            self.collector.cpu_time += max(counted - self._counted, 0)
            self._counted = counted
            if now >= until:
                return

    def keep_up(self) -> None:
        with self._lock:
            for ring in self._rings if len(self._pending) < _MAX_PENDING else ():
                self._pending += ring.take()

    def sleeping_registers(self, pid: int, thread: int) -> Sequence[int] | None:
        with suppress(AgentError, OSError):
            if (call := BlockedCall.of(thread)) and call.resumes_exactly(thread):
                with stop_threads(pid, only=[thread]) as stop:
                    return stop.registers.get(thread) if thread in stop.asleep else None
        return None

    def release(self, insist: bool) -> bool:
        return True

    def _time_to_sleep(self, until: int) -> int:
        """Short at first, since stacks that outgrow their copies are lost until one is seen."""
        now = time.monotonic_ns()
        longest = min(max((now - self._started) // 4, _FIRST_SLEEP), self._room_time // 3)
        return max(min(until - now, longest), 0)

    def _handle(self, when: int, kind: int, record: bytes) -> None:
        members = self.tree.members
        if kind == rings.SAMPLE:
            pid, thread = sampled_thread(record)
            if member := members.get(pid):
                self._sample(when, member, thread, record)
        elif kind == rings.MMAP2:
            pid, start, size, offset, inode = _MMAP2.unpack_from(record)
            if pid in members:
                path = _text(record, _MMAP2.size).removesuffix(" (deleted)").removeprefix("//anon")
                members[pid].add(Mapping(start, start + size, offset, inode, path))
        elif kind == rings.FORK:
            pid, parent, thread, _ = _TASK.unpack_from(record)
            if pid in members:
                members[pid].threads.add(thread)
            elif forker := members.get(parent):
                self.tree.add(pid, forker.name, forker.mappings).must_scan = forker.must_scan
        elif kind == rings.COMM:
            flags, pid, _ = _COMM.unpack_from(record)
            if flags & _IS_EXEC and (before := members.get(pid)):
                self.tree.add(pid, _text(record, _COMM.size), []).before_exec = before
                before.before_exec, before.must_scan = None, False
                self._scan_after = when + _SCAN_INTERVAL
        elif kind == rings.EXIT:
            pid, _, thread, _ = _TASK.unpack_from(record)
            self.tree.remove(pid, thread)
        elif kind == rings.LOST:
            self.collector.tally.missed_ticks += _LOST.unpack_from(record)[0] // len(self._rings)
            self.tree.scan()

    def _sample(self, when: int, member: Member, thread: int, record: bytes) -> None:
        reader = member.reader(thread)
        if whole := self._preemption.take(when, thread, reader, self.collector.tally):
            self.collector.add(when, member, thread, whole, preempted=True)
            return
        stack = reader.read_sample(thread, record, False)
        if stack is None and member.before_exec:
            stack = member.before_exec.reader(thread).read_sample(thread, record, False)
        if stack is None and when > self._scan_after:
            member.must_scan, self._scan_after = True, when + _SCAN_INTERVAL
        # One that lacks only its await stack is kept, since its physical stack is whole.
        if (
            stack
            and stack.outgrew_copy
            and self._preemption.ask_for_more()
            and stack.end != End.ROOT
        ):
            self.collector.miss(thread)
        elif stack:
            self.collector.add(when, member, thread, stack)


def _text(record: bytes, start: int) -> str:
    return os.fsdecode(record[start : record.index(0, start)])
