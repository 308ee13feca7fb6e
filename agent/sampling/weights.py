"""Turns the sampler's records into samples that add up to the CPU time that was really used.

A sample does not simply stand for one period: the guest may have shared its CPU, and it does not
run while it is paused. Nor does it stand for the CPU time since the tick before, which would count
the end of a short burst for more than its start. Instead, each batch shares a thread's CPU time
equally among its samples. Samples stand for no more than the time since the ticks before them,
give or take chance, and what is left over is reported as unsampled.
"""

from dataclasses import dataclass, field
from math import sqrt

from agent.base.units import SECOND
from agent.recording.facts import Batch, Sample, Tally
from agent.sampling.records import RECORD, RecordKind, Sharing
from agent.sampling.turns import Turns

# A thread that is seldom busy gets too few samples in one batch and too many in the next, so
# this many periods of its CPU time may wait for a later sample.
_CARRIED_PERIODS = 4
# The CPU time of ticks that were passed over waits for the next sample, up to this much.
_MOST_PASSED = 2 * SECOND
# Chance makes the number of ticks that find a thread busy vary by its square root. So many times
# that is allowed for, up to the number at which it no longer matters.
_DEVIATIONS = 2
_MOST_TICKS = 2500
# When dom0 or the host stands still for a moment, a lone guest seems to have a rival. It can take
# this long for that impression to wear off.
_SHORTEST_RIVALRY = 2 * SECOND
_ON_CPU, _IDLE, _PASSED = map(int, (RecordKind.ON_CPU, RecordKind.IDLE, RecordKind.PASSED))
_TICK, _PAUSE, _LWT = map(int, (RecordKind.TICK, RecordKind.PAUSE, RecordKind.LWT))


@dataclass(slots=True)
class _Account:
    """One thread's CPU time, and its samples in the batch under way as (time, end, stack).

    Each busy one also has its state of Lwt.
    """

    cpu_time: int
    seen: int = 0
    credit: int = 0
    busy: list[tuple[int, int, bytes, bytes]] = field(default_factory=list)
    turns: Turns = field(default_factory=Turns)
    busy_span: int = 0
    idle: list[tuple[int, int, bytes]] = field(default_factory=list)
    idle_span: int = 0
    passed_span: int = 0
    busy_ticks: int = 0
    luck: int = 0
    """By how much the spans of earlier samples exceeded their weights. It may be negative."""


class Weigher:
    """Sample times count from `origin`."""

    def __init__(self, origin: int) -> None:
        self.sharings: set[Sharing] = set()
        """With whom the target has competed for a CPU. The reader may clear it."""
        self._origin = origin
        self._accounts: dict[int, _Account] = {}
        self._tally = Tally()
        self._period = 1
        self._polled: int | None = None
        self._time = self._unrivalled_at = origin
        self._ticked = False
        # The stretch before the current poll: how many ticks it had room for, the length of
        # the one that was taken, and how much of that the guest was not paused for.
        self._slots = 1
        self._span = 0
        self._free_span = 0
        self._last_pause = 0
        self._last_busy: list[tuple[int, int, bytes, bytes]] | None = None

    def add(self, records: bytes) -> None:
        position, unpack, size = 0, RECORD.unpack_from, RECORD.size
        while position < len(records):
            value, number, kind, end, depth = unpack(records, position)
            position += size + 8 * depth
            if kind == _LWT:
                if self._last_busy:
                    state = records[position - 8 * depth : position]
                    self._last_busy[-1] = (*self._last_busy[-1][:3], state)
            elif kind >= _ON_CPU:
                self._add_status(kind, number, value, end, records[position - 8 * depth : position])
            elif kind == _PAUSE:
                self._last_pause += value
                self._tally.add_pause(value)
            elif kind == RecordKind.PERIOD:
                self._period = value
                self._note_sharing(Sharing(number))
            elif kind == RecordKind.LOOK:
                self._time, self._ticked, self._slots, self._span = value, False, 1, 0
            else:
                self._add_poll(kind, value, number)

    def take(self, last: bool = False) -> Batch:
        """The samples and the tally since the call before."""
        samples: list[Sample] = []
        for thread, account in list(self._accounts.items()):
            gone = last or account.seen != self._polled
            samples += self._settle(thread, account, gone)
            if gone:
                del self._accounts[thread]
        samples.sort()
        tally, self._tally = self._tally, Tally()
        return Batch(samples, tally)

    def _note_sharing(self, sharing: Sharing) -> None:
        if sharing != Sharing.WITH_RIVALS:
            self._unrivalled_at = self._time
        if sharing != Sharing.WITH_RIVALS or self._time - self._unrivalled_at > _SHORTEST_RIVALRY:
            self.sharings.add(sharing)

    def _add_poll(self, kind: int, time: int, missed: int) -> None:
        elapsed = 0 if self._polled is None else time - self._polled
        if kind == RecordKind.START:
            # A sampler that replaces a dead one knows nothing of the ticks in between.
            missed = elapsed // self._period
        self._polled = self._time = time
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
        self._last_busy = account.busy if kind != _IDLE and stack else None
        if kind == _IDLE:
            if self._ticked:
                account.idle.append((self._time - self._origin, end, stack))
                account.idle_span += self._free_span
        elif stack:
            account.busy.append((self._time - self._origin, end, stack, b""))
            account.busy_span += self._span
            account.busy_ticks += 1
        elif kind == _PASSED and self._ticked:
            account.passed_span = min(account.passed_span + self._span, _MOST_PASSED)
            account.busy_ticks += 1

    def _settle(self, thread: int, account: _Account, gone: bool) -> list[Sample]:
        busy, idle = account.busy, account.idle
        weight = self._spend(account) if busy else 0
        idle_weight = account.idle_span // max(len(idle), 1)
        carried = 0 if gone else _CARRIED_PERIODS * self._period + account.passed_span
        self._add_unsampled(max(account.credit - carried, 0))
        account.credit = min(account.credit, carried)
        account.busy, account.busy_span, account.idle, account.idle_span = [], 0, [], 0
        read, period = account.turns.read, self._period
        return [
            Sample(time, thread, weight, 0, False, end, stack, *read(time, end, lwt, period))
            for time, end, stack, lwt in busy
        ] + [Sample(time, thread, idle_weight, 0, True, end, stack) for time, end, stack in idle]

    def _spend(self, account: _Account) -> int:
        """Share the credit among the busy samples, and return what each of them gets."""
        count, span = len(account.busy), account.busy_span + account.passed_span
        deviation = sqrt(min(account.busy_ticks, _MOST_TICKS)) - 1
        chance = int(_DEVIATIONS * deviation * self._period)
        weight = min(account.credit, span + min(max(account.luck + chance, 0), span)) // count
        account.luck = min(account.luck + span - weight * count, chance)
        account.credit -= weight * count
        account.passed_span = 0
        self._tally.cpu_time += weight * count
        return weight

    def _add_unsampled(self, cpu_time: int) -> None:
        self._tally.cpu_time += cpu_time
        self._tally.unsampled_time += cpu_time
