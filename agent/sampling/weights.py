"""Turns the sampler's records into samples that add up to the CPU time that was really used.

A sample does not simply stand for one period: the guest may have shared its CPU, and it does not
run while it is paused. Nor does it stand for the CPU time since the tick before, which would count
the end of a short burst for more than its start. Instead, each batch shares a thread's CPU time
equally among its samples. A sample stands for at most the time since the tick before it, and what
is left over is reported as unsampled.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from agent.recording.facts import Batch, Sample, Tally
from agent.sampling.records import RECORD, RecordKind

# A thread that is seldom busy gets too few samples in one batch and too many in the next, so
# this many periods of its CPU time may wait for a later sample.
_CARRIED_PERIODS = 4
_ON_CPU, _IDLE, _TICK, _PAUSE = map(
    int, (RecordKind.ON_CPU, RecordKind.IDLE, RecordKind.TICK, RecordKind.PAUSE)
)


@dataclass(slots=True)
class _Account:
    """One thread's CPU time, and its samples in the batch under way as (time, end, stack)."""

    cpu_time: int
    seen: int = 0
    credit: int = 0
    busy: list[tuple[int, int, bytes]] = field(default_factory=list)
    busy_span: int = 0
    idle: list[tuple[int, int, bytes]] = field(default_factory=list)
    idle_span: int = 0


class Weigher:
    """Sample times count from `origin`. A stack whose leaf is an idle address counts as idle."""

    def __init__(self, origin: int, idle_addresses: Collection[int] = ()) -> None:
        self.was_throttled = False
        """Whether contention for a CPU has lowered the rate. The reader may clear it."""
        self._origin = origin
        self._idle_leaves = {address.to_bytes(8, "little") for address in idle_addresses}
        self._accounts: dict[int, _Account] = {}
        self._tally = Tally()
        self._period = 1
        self._polled: int | None = None
        self._ticked = False
        # The stretch before the current poll: how many ticks it had room for, the length of
        # the one that was taken, and how much of that the guest was not paused for.
        self._slots = 1
        self._span = 0
        self._free_span = 0
        self._last_pause = 0

    def add(self, records: bytes) -> None:
        position, unpack, size = 0, RECORD.unpack_from, RECORD.size
        while position < len(records):
            value, number, kind, end, depth = unpack(records, position)
            position += size + 8 * depth
            if kind >= _ON_CPU:
                self._add_status(kind, number, value, end, records[position - 8 * depth : position])
            elif kind == _PAUSE:
                self._last_pause = value
                self._tally.add_pause(value)
            elif kind == RecordKind.PERIOD:
                self._period = value
                self.was_throttled |= bool(number)
            else:
                self._add_poll(kind, value, number)

    def take(self, last: bool = False) -> Batch:
        """The samples and the tally since the call before."""
        samples: list[Sample] = []
        for thread, account in list(self._accounts.items()):
            gone = last or account.seen != self._polled
            samples += self._settle(thread, account, 0 if gone else _CARRIED_PERIODS * self._period)
            if gone:
                del self._accounts[thread]
        samples.sort()
        tally, self._tally = self._tally, Tally()
        return Batch(samples, tally)

    def _add_poll(self, kind: int, time: int, missed: int) -> None:
        elapsed = 0 if self._polled is None else time - self._polled
        if kind == RecordKind.START:
            # A sampler that replaces a dead one knows nothing of the ticks in between.
            missed = elapsed // self._period
        self._polled = time
        self._tally.duration += elapsed
        self._ticked = kind == _TICK
        self._tally.ticks += self._ticked
        self._tally.missed_ticks += missed
        self._slots = missed + 1
        self._span = elapsed // self._slots
        self._free_span = max(self._span - self._last_pause, 0)
        self._last_pause = 0

    def _add_status(self, kind: int, thread: int, cpu_time: int, end: int, stack: bytes) -> None:
        assert self._polled is not None
        account = self._accounts.get(thread)
        if account is None:
            account = self._accounts[thread] = _Account(cpu_time)
        # Xen's figure can step back a little, when it is read just as the vCPU is descheduled.
        used = max(cpu_time - account.cpu_time, 0)
        account.cpu_time += used
        account.seen = self._polled
        account.credit += used // self._slots
        if self._slots > 1:
            self._add_unsampled(used - used // self._slots)
        if kind == _IDLE or stack[:8] in self._idle_leaves:
            if self._ticked:
                account.idle.append((self._polled - self._origin, end, stack))
                account.idle_span += self._free_span
        elif stack:
            account.busy.append((self._polled - self._origin, end, stack))
            account.busy_span += self._span

    def _settle(self, thread: int, account: _Account, carried: int) -> list[Sample]:
        busy, idle = account.busy, account.idle
        weight = min(account.credit, account.busy_span) // max(len(busy), 1)
        idle_weight = account.idle_span // max(len(idle), 1)
        self._tally.cpu_time += weight * len(busy)
        left = account.credit - weight * len(busy)
        self._add_unsampled(max(left - carried, 0))
        self._accounts[thread] = _Account(account.cpu_time, account.seen, min(left, carried))
        return [Sample(time, thread, weight, 0, False, end, stack) for time, end, stack in busy] + [
            Sample(time, thread, idle_weight, 0, True, end, stack) for time, end, stack in idle
        ]

    def _add_unsampled(self, cpu_time: int) -> None:
        self._tally.cpu_time += cpu_time
        self._tally.unsampled_time += cpu_time
