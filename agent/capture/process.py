"""Samples Linux processes on a timer."""

import pickle
import time
from collections.abc import Collection, Sequence

from agent.capture.source import Capture, Source
from agent.recording.facts import Batch, Header, Tally
from agent.sampling.subject import Subject
from agent.supervise.runner import ForkingRunner, Job
from agent.targets.process.subject import ProcessSubject


class ProcessTimerSource(Source):
    def __init__(self, duration: int | None) -> None:
        super().__init__(ForkingRunner())
        self._duration = duration
        self._jobs: dict[Capture, Job] = {}

    def header(self, subject: Subject, frequency: int) -> Header:
        return subject.header(frequency)

    def start(self, captures: Sequence[Capture]) -> None:
        for capture in captures:
            assert isinstance(capture.subject, ProcessSubject)
            worker = capture.subject.new_worker(self._duration)
            capture.origin = worker.origin
            self._jobs[capture] = self.runner.start(worker, capture.frequency)

    def collect(self) -> None:
        for capture, job in self._jobs.items():
            _deliver(capture, job)

    def stop(self, captures: Collection[Capture]) -> None:
        for capture in captures:
            if job := self._jobs.pop(capture, None):
                job.stop()
                # A failure comes only after the results that went before it.
                while capture.ending is None:
                    _deliver(capture, job)

    def last_heard(self) -> float:
        return min((job.last_heard for job in self._jobs.values()), default=time.monotonic())


def _deliver(capture: Capture, job: Job) -> None:
    if capture.ending is not None:
        return
    assert isinstance(capture.subject, ProcessSubject)
    with capture.catching_failure():
        samples, tally, notes = [], Tally(), []
        for update in (each for result in job.take() if result for each in pickle.loads(result)):
            capture.subject.take_in(capture.sink, update)
            samples += update.batch.samples
            tally += update.batch.tally
            notes += update.notes
        capture.deliver(Batch(sorted(samples), tally), notes, job.ending if job.drained else None)
