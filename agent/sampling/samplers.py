"""Runs samplers: each in a guarded process, or all in this one when time is simulated."""

import heapq
import itertools
import os
import threading
import time
from collections.abc import Collection

from agent.base.clock import Clock
from agent.base.units import SECOND
from agent.recording.facts import Batch
from agent.sampling.allowance import CpuAllowance, shared_integer
from agent.sampling.sampler import CONTENDED_RATE, Sampler
from agent.sampling.target import Target
from agent.sampling.weights import Weigher
from agent.supervise.guardian import Guardian
from agent.supervise.worker import SLICE, Worker

_EASED = (
    f"The guest competed for a CPU, which each pause gives away, so its rate was {CONTENDED_RATE} "
    "Hz while it did. Weights allow for that. To sample it faster, give it a CPU of its own."
)
_FOREVER = 2**63 - 1


class Sampling:
    """One target being sampled. It owns the target, and closes it in `stop`."""

    def __init__(self, target: Target, frequency: int) -> None:
        self.frequency = frequency
        """May be changed; `take` passes it on."""
        self.ending: str | None = None
        """Once `take` has returned the last batch: why, or empty if the time was up."""
        self.origin = target.clock.now()
        """Sample times count from here."""
        self._target = target
        self._weigher = Weigher(self.origin, target.idle_addresses())

    def take(self) -> Batch:
        """What was sampled since the call before. Never waits."""
        raise NotImplementedError

    def take_notes(self) -> list[str]:
        """What a reader should know of the batches since the call before."""
        eased, self._weigher.was_eased = self._weigher.was_eased, False
        return [_EASED] * eased

    def stop(self) -> None:
        """Release the target for good. One more `take` returns the rest."""
        raise NotImplementedError


class Samplers:
    def start(self, target: Target, frequency: int, duration: int | None = None) -> Sampling:
        raise NotImplementedError

    def wait(self, duration: int) -> None:
        """Let this many nanoseconds be sampled. It may return early when a sampling ends."""
        raise NotImplementedError


class GuardedSamplers(Samplers):
    def __init__(self) -> None:
        self._one_finished = threading.Event()
        self._allowance = CpuAllowance(len(os.sched_getaffinity(0)))

    def start(self, target: Target, frequency: int, duration: int | None = None) -> Sampling:
        worker = _SamplerWorker(target, duration, self._allowance)
        return GuardedSampling(target, frequency, worker, self._one_finished)

    def wait(self, duration: int) -> None:
        self._one_finished.wait(duration / SECOND)
        self._one_finished.clear()


class GuardedSampling(Sampling):
    def __init__(
        self, target: Target, frequency: int, worker: Worker, finished: threading.Event
    ) -> None:
        super().__init__(target, frequency)
        self.guardian = Guardian(worker, frequency, finished)
        self._stopped = False

    def take(self) -> Batch:
        self.guardian.order = self.frequency
        for records in self.guardian.take():
            self._weigher.add(records)
        if self.guardian.drained:
            self.ending = self.guardian.ending
        return self._weigher.take(last=self.ending is not None)

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            self.guardian.stop()
            self._target.close()


class _SamplerWorker(Worker):
    def __init__(self, target: Target, duration: int | None, allowance: CpuAllowance) -> None:
        self._target = target
        self._allowance = allowance
        self._duration = duration
        self._sampler: Sampler | None = None
        # Shared, so that a sampler which replaces a dead one stops at the same time.
        self._stop_at = shared_integer()

    def descriptors(self) -> Collection[int]:
        return self._target.descriptors()

    def begin(self, order: int) -> None:
        self._target.begin()
        self._sampler = Sampler(self._target, order, seed=time.time_ns())
        if not self._stop_at[0]:
            now = self._target.clock.now()
            self._stop_at[0] = now + self._duration if self._duration else _FOREVER

    def work(self, order: int) -> bytes:
        assert self._sampler
        clock, stop_at = self._target.clock, self._stop_at[0]
        self._sampler.set_frequency(order)
        started, cpu_time = clock.now(), time.thread_time_ns()
        self._sampler.run(min(started + SLICE, stop_at))
        paid_at = self._allowance.charge(started, time.thread_time_ns() - cpu_time)
        if (rested := min(paid_at, stop_at)) > clock.now():
            clock.sleep_until(rested)
        if self._sampler.ended:
            self.ending = self._target.ending()
        elif self._sampler.schedule.deadline >= stop_at and clock.now() + SLICE > stop_at:
            clock.sleep_until(stop_at)
            self.ending = ""
        self._target.tidy()
        return self._sampler.take()

    def rest(self) -> None:
        self._target.rest()

    def end(self) -> bytes:
        try:
            if self._sampler is None:
                return b""
            self._sampler.stop()
            return self._sampler.take()
        finally:
            self._target.end()

    def rescue(self) -> None:
        self._target.rescue()


class InlineSamplers(Samplers):
    """Takes turns between samplers that share a virtual clock.

    A simulated host lives in this process, so a forked sampler would get a copy of its own. When
    `paced`, virtual time runs no faster than real time.
    """

    def __init__(self, clock: Clock, seed: int, paced: bool) -> None:
        self._clock = clock
        self._seeds = itertools.count(seed << 16)
        self._paced = paced
        self._samplings: list[_InlineSampling] = []

    def start(self, target: Target, frequency: int, duration: int | None = None) -> Sampling:
        self._samplings.append(_InlineSampling(target, frequency, duration, next(self._seeds)))
        return self._samplings[-1]

    def wait(self, duration: int) -> None:
        real_end = time.monotonic() + duration / SECOND
        self._samplings = [sampling for sampling in self._samplings if not sampling.stopped]
        until = min([self._clock.now() + duration, *(each.stop_at for each in self._samplings)])
        samplers = [sampling.sampler for sampling in self._samplings]
        turns = sorted((sampler.schedule.deadline, i) for i, sampler in enumerate(samplers))
        while turns and turns[0][0] < until:
            deadline, index = heapq.heappop(turns)
            self._clock.sleep_until(deadline)
            samplers[index].tick()
            if not samplers[index].ended:
                heapq.heappush(turns, (samplers[index].schedule.deadline, index))
        self._clock.sleep_until(until)
        if self._paced:
            time.sleep(max(real_end - time.monotonic(), 0))


class _InlineSampling(Sampling):
    def __init__(self, target: Target, frequency: int, duration: int | None, seed: int) -> None:
        super().__init__(target, frequency)
        target.begin()
        self.sampler = Sampler(target, frequency, seed)
        self.stop_at = self.origin + duration if duration else _FOREVER
        self.stopped = False
        self._why = ""

    def take(self) -> Batch:
        if self.sampler.ended or self._target.clock.now() >= self.stop_at:
            self.stop()
        if self.stopped:
            self.ending = self._why
        else:
            self._target.tidy()
            self.sampler.set_frequency(self.frequency)
        self._weigher.add(self.sampler.take())
        return self._weigher.take(last=self.stopped)

    def stop(self) -> None:
        if not self.stopped:
            self.stopped = True
            self.sampler.stop()
            self._why = self._target.ending() if self.sampler.ended else ""
            self._target.end()
            self._target.close()
