"""Gathers a sampler's stacks, and weighs them so that they add up to what Linux counted."""

from agent.recording.facts import Batch, Sample, Tally
from agent.targets.process.stack_reader import Stack
from agent.targets.process.status import thread_name
from agent.targets.process.tree import Member, ProcessTree
from agent.targets.process.updates import Update

# A process that is seldom busy gets too few samples in one stretch and too many in the next, so
# this many periods of its CPU time may wait for later samples.
_CARRIED_PERIODS = 8


class Collector:
    """Each busy sample stands for one `period` of CPU time, or less if less was used."""

    def __init__(self, tree: ProcessTree, period: int, origin: int, now: int) -> None:
        self.tree = tree
        self.period = period
        self.tally = Tally()
        self.notes: list[str] = []
        self.cpu_time = 0
        """What has been used, and no sample stands for yet. The sampler adds to it."""
        self._origin = origin
        self._taken_at = now
        self._busy: list[tuple[int, int, Stack]] = []
        self._idle: list[Sample] = []
        self._names: dict[int, str] = {}
        self._earlier_names: dict[int, str] = {}

    def add(self, time: int, member: Member, thread: int, stack: Stack) -> None:
        self._busy.append((time - self._origin, thread, stack))
        self._name(member, thread)

    def add_idle(self, time: int, member: Member, thread: int, stack: Stack, weight: int) -> None:
        self._idle.append(
            Sample(time - self._origin, thread, weight, 0, True, stack.end, stack.frames)
        )
        self._name(member, thread)

    def take(self, now: int, last: bool) -> Update:
        busy, tally, period = self._busy, self.tally, self.period
        weight = min(self.cpu_time // max(len(busy), 1), period)
        left = self.cpu_time - weight * len(busy)
        self.cpu_time = 0 if last else min(left, _CARRIED_PERIODS * period)
        tally.unsampled_time = left - self.cpu_time
        tally.cpu_time = weight * len(busy) + tally.unsampled_time
        tally.duration = now - self._taken_at
        tally.ticks = max(now // period - self._taken_at // period - tally.missed_ticks, 0)
        samples = [
            Sample(time, thread, weight, 0, False, s.end, s.frames) for time, thread, s in busy
        ]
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
