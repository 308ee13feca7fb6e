"""Samples on a timer. Each subject has a sampler of its own."""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

from agent.capture.source import Capture, Source
from agent.recording.facts import Batch, Header, Tally
from agent.sampling.allowance import CpuAllowance
from agent.sampling.records import Sharing
from agent.sampling.sampler import CONTENDED_RATE
from agent.sampling.sampler_worker import SamplerWorker
from agent.sampling.subject import PausedSubject, Subject
from agent.sampling.target import Target
from agent.sampling.weights import Weigher
from agent.supervise.runner import Job, Runner

# Samples that are weighed together get equal weights, which is right only over a short time. More
# than this arrive at once when the output has been held up.
_SLICES_WEIGHED_TOGETHER = 10

_SPARED = (
    "The guest competed for a CPU, which a pause gives away, so it was sampled less often and "
    "mostly while it waited. Weights allow for that. To sample it faster, give it a CPU of its own."
)
_COSTLY = (
    f"The guest competed for a CPU, and was sampled at up to {CONTENDED_RATE} Hz while it did. "
    "Under credit2 that costs it about an eighth of its CPU time, and under credit1 it takes most "
    "of its rivals'. Without --freq, each keeps its share."
)
_DISPLACED = (
    "The guest competed for a CPU with dom0, so it was sampled only when Xen let dom0 run. Time "
    "in hypercalls and in bursts of under 1 ms is not shown. Pin the two apart with `xl vcpu-pin`."
)


class _Timer(NamedTuple):
    target: Target
    job: Job
    weigher: Weigher


class TimerSource(Source):
    """With `may_cost`, the rate matters more than a guest's share of a CPU that it competes for."""

    def __init__(self, runner: Runner, duration: int | None = None, may_cost: bool = False) -> None:
        super().__init__(runner)
        self._may_cost = may_cost
        self._duration = duration
        self._allowance = CpuAllowance(len(os.sched_getaffinity(0)))
        self._timers: dict[Capture, _Timer] = {}

    def header(self, subject: Subject, frequency: int) -> Header:
        return subject.header(frequency)

    def start(self, captures: Sequence[Capture]) -> None:
        for capture in captures:
            with capture.catching_failure():
                self._timers[capture] = self._start_timer(capture)
        # Describing a large image takes a moment, for which no sampler should wait.
        for capture in captures:
            if capture.ending is None:
                with capture.catching_failure():
                    capture.subject.add_modules(capture.sink)

    def collect(self) -> None:
        for capture, timer in self._timers.items():
            _deliver(capture, timer)
            if capture.ending is None:
                with capture.catching_failure():
                    self._renew(capture, timer)

    def stop(self, captures: Collection[Capture]) -> None:
        timers = {each: self._timers.pop(each) for each in captures if each in self._timers}
        # Each sampler first finishes the work in hand, which takes some tenths of a second.
        for timer in timers.values():
            timer.job.request_stop()
        for capture, timer in timers.items():
            with capture.catching_failure():
                timer.job.stop()
                # Not before, since a sampler that may be alive needs its claim.
                timer.target.close()
        for capture, timer in timers.items():
            # A failure comes only after the results that went before it.
            while capture.ending is None:
                _deliver(capture, timer)

    def last_heard(self) -> float:
        heard = (timer.job.last_heard for timer in self._timers.values())
        return min(heard, default=time.monotonic())

    def _renew(self, capture: Capture, timer: _Timer) -> None:
        """A guest that has booted Linux gets a new sampler, which goes on where the old stopped."""
        assert isinstance(capture.subject, PausedSubject)
        if capture.subject.renew():
            timer.job.stop()
            for records in timer.job.take():
                timer.weigher.add(records)
            self._timers[capture] = self._start_timer(capture, timer.weigher)
            timer.target.close()

    def _start_timer(self, capture: Capture, weigher: Weigher | None = None) -> _Timer:
        assert isinstance(capture.subject, PausedSubject)
        with ExitStack() as undo:
            target = undo.enter_context(closing(capture.subject.open_target()))
            target.may_cost = self._may_cost
            now = target.clock.now()
            if weigher is None or capture.origin is None:
                capture.origin, weigher = now, Weigher(now)
            duration = self._duration and max(capture.origin + self._duration - now, 1)
            worker = SamplerWorker(target, duration, self._allowance, self.runner.new_seed)
            timer = _Timer(target, self.runner.start(worker, capture.frequency), weigher)
            undo.pop_all()
        return timer


def _deliver(capture: Capture, timer: _Timer) -> None:
    if capture.ending is not None:
        return
    target, job, weigher = timer
    capture.restarts = job.restarts
    with capture.catching_failure():
        job.frequency = capture.frequency
        samples, tally = [], Tally()
        for count, records in enumerate(job.take(), 1):
            weigher.add(records)
            if count % _SLICES_WEIGHED_TOGETHER == 0:
                samples += (part := weigher.take()).samples
                tally += part.tally
        ending = job.ending if job.drained else None
        notes = []
        if Sharing.WITH_RIVALS in weigher.sharings:
            notes.append(_COSTLY if target.may_cost else _SPARED)
        if Sharing.WITH_DOM0 in weigher.sharings:
            notes.append(_DISPLACED)
        weigher.sharings.clear()
        rest = weigher.take(last=ending is not None)
        capture.deliver(Batch(samples + rest.samples, tally + rest.tally), notes, ending)
