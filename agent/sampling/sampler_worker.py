"""The sampler as a worker, so that a runner can run it and answer for its pauses."""

import time
from collections.abc import Callable, Collection

from agent.sampling.allowance import CpuAllowance
from agent.sampling.sampler import Sampler
from agent.sampling.target import Target
from agent.supervise.worker import SLICE, Worker


class SamplerWorker(Worker):
    """Its results are the sampler's `records`."""

    def __init__(
        self,
        target: Target,
        duration: int | None,
        allowance: CpuAllowance,
        new_seed: Callable[[], int],
    ) -> None:
        super().__init__(target.clock, duration)
        self._target = target
        self._allowance = allowance
        self._new_seed = new_seed
        self._sampler: Sampler | None = None

    def descriptors(self) -> Collection[int]:
        return self._target.descriptors()

    def begin(self, frequency: int) -> None:
        self._target.begin()
        self._sampler = Sampler(self._target, frequency, self._new_seed())
        self.count_duration_from(self.clock.now())

    def work(self, frequency: int) -> bytes:
        assert self._sampler
        clock, stop_at = self.clock, self.stop_at
        self._sampler.set_frequency(frequency)
        started, cpu_time = clock.now(), time.thread_time_ns()
        self._sampler.run(min(started + SLICE, stop_at))
        paid_at = self._allowance.charge(started, time.thread_time_ns() - cpu_time)
        if (resume_at := min(paid_at, stop_at)) > clock.now():
            clock.sleep_until(resume_at)
        self._check_for_end(self._sampler)
        if self.ending is None and self.deadline >= stop_at and clock.now() + SLICE > stop_at:
            clock.sleep_until(stop_at)
            self.ending = ""
        self._target.maintain()
        return self._sampler.take()

    @property
    def deadline(self) -> int:
        assert self._sampler
        return self._sampler.deadline()

    def step(self) -> None:
        assert self._sampler
        self._sampler.step()
        self._check_for_end(self._sampler)

    def collect(self, frequency: int) -> bytes:
        assert self._sampler
        self._target.maintain()
        self._sampler.set_frequency(frequency)
        return self._sampler.take()

    def suspend(self) -> None:
        self._target.detach()

    def end(self) -> bytes:
        try:
            if self._sampler is None:
                return b""
            self._sampler.stop()
            self._check_for_end(self._sampler)
            return self._sampler.take()
        finally:
            self._target.end()

    def rescue(self) -> None:
        self._target.rescue()

    def _check_for_end(self, sampler: Sampler) -> None:
        if sampler.ended and not self.ending:
            self.ending = self._target.ending()
