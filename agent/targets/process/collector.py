"""Gathers a sampler's stacks, and weighs them so that they add up to what Linux counted."""

from collections import Counter, defaultdict
from typing import NamedTuple

from agent.recording.facts import Batch, Sample, Tally
from agent.sampling.turns import Turns
from agent.targets.process.stack_reader import Stack
from agent.targets.process.status import thread_name
from agent.targets.process.tree import Member, ProcessTree
from agent.targets.process.updates import Update

# A process that is seldom busy gets too few samples in one stretch and too many in the next, so
# this many periods of its CPU time may wait for later samples.
_CARRIED_PERIODS = 8


class _Busy(NamedTuple):
    time: int
    thread: int
    stack: Stack
    periods: int
    preempted: bool


class Collector:
    """Each busy sample stands for its `periods` of CPU time, or less if less was used.

    Only a *preempted* stack, which the kernel's copy does not hold, can be missed. A thread's
    preempted samples also stand for those, or such code would seem cheaper than it is.
    """

    def __init__(self, tree: ProcessTree, period: int, origin: int, now: int) -> None:
        self.tree = tree
        self.period = period
        self.tally = Tally()
        self.notes: list[str] = []
        self.cpu_time = 0
        """What has been used, and no sample stands for yet. The sampler adds to it."""
        self._origin = origin
        self._taken_at = now
        self._busy: list[_Busy] = []
        self._missed = Counter[int]()
        self._missed_earlier = Counter[int]()
        self._idle: list[Sample] = []
        self._turns: dict[int, Turns] = {}
        self._names: dict[int, str] = {}
        self._earlier_names: dict[int, str] = {}

    def add(
        self,
        time: int,
        member: Member,
        thread: int,
        stack: Stack,
        periods: int = 1,
        preempted: bool = False,
    ) -> None:
        self._busy.append(_Busy(time - self._origin, thread, stack, periods, preempted))
        self._name(member, thread)

    def miss(self, thread: int) -> None:
        self._missed[thread] += 1

    def add_idle(self, time: int, member: Member, thread: int, stack: Stack, weight: int) -> None:
        self._idle.append(
            Sample(time - self._origin, thread, weight, 0, True, stack.end, stack.frames)
        )
        self._name(member, thread)

    def take(self, now: int, last: bool) -> Update:
        busy, tally, period = self._busy, self.tally, self.period
        missed = self._missed + self._missed_earlier
        walked = Counter(each.thread for each in busy if each.preempted)
        ticks = sum(each.periods for each in busy) + missed.total()
        weight = min(self.cpu_time // max(ticks, 1), period)
        extra = {thread: weight * missed[thread] // count for thread, count in walked.items()}
        samples, turns = [], defaultdict(Turns, self._turns)
        for time, thread, stack, periods, preempted in busy:
            own = weight * periods + (extra[thread] if preempted else 0)
            lwt = turns[thread].read(time, stack.end, stack.lwt, period)
            samples.append(Sample(time, thread, own, 0, False, stack.end, stack.frames, *lwt))
        self._turns = {thread: each for thread, each in turns.items() if each.is_under_way}
        # Misses that no sample stands for yet wait for one more stretch, with their CPU time.
        waiting = Counter({thread: n for thread, n in self._missed.items() if thread not in walked})
        self._missed, self._missed_earlier = Counter(), waiting
        sampled = sum(sample.weight for sample in samples)
        left = self.cpu_time - sampled
        self.cpu_time = 0 if last else min(left, (_CARRIED_PERIODS + waiting.total()) * period)
        tally.unsampled_time = left - self.cpu_time
        tally.cpu_time = sampled + tally.unsampled_time
        tally.duration = now - self._taken_at
        tally.ticks = max(now // period - self._taken_at // period - tally.missed_ticks, 0)
        layout = self.tree.layout
        update = Update(
            layout.new, self._names, Batch(sorted(samples + self._idle), tally), self.notes
        )
        self._earlier_names, self._taken_at = self._names, now
        layout.new, self._names, self.notes = [], {}, []
        self._busy, self._idle, self.tally = [], [], Tally()
        return update

    def _name(self, member: Member, thread: int) -> None:
        if thread not in self._names:
            self._names[thread] = thread_name(thread) or self._earlier_names.get(
                thread, member.name
            )
