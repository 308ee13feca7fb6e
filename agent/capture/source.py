"""A source feeds a sink for each subject. `record`, `top`, `dump` and the daemon all use one."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from agent.base.units import MILLISECOND
from agent.recording.facts import Batch, Header
from agent.recording.sink import Sink
from agent.sampling.subject import Subject
from agent.supervise.runner import Runner

_BATCH_INTERVAL = 250 * MILLISECOND


@dataclass(eq=False)
class Capture:
    """One subject's samples on their way into one sink."""

    subject: Subject
    sink: Sink
    frequency: int
    """May be changed while a timer runs. Events ignore it."""
    origin: int | None = None
    """Once sampling has begun: when sample times count from, on the runner's clock."""
    ending: str | None = None
    """Once the last batch is delivered: why, or empty if it was stopped, failed or ran its time."""
    failure: Exception | None = None
    warnings: list[str] = field(default_factory=list)
    """What the host cannot give. The sink gets these as notes."""
    restarts: int = 0
    """How often its sampler died or stalled."""
    gap_time: int = 0
    """For how long events went uncounted, as xenoprof restarted. The reader may clear it."""
    counters: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """What events counted, by name, unit and how it is known. The reader may clear it."""

    def deliver(self, batch: Batch, notes: Iterable[str], ending: str | None) -> None:
        assert self.origin is not None
        for note in (*notes, *self.warnings):
            self.sink.add_facts("note", note)
        self.subject.deliver(self.sink, batch, self.origin, ending)
        self.ending = ending

    def fail(self, error: Exception) -> None:
        self.failure, self.ending = self.failure or error, ""

    @contextmanager
    def catching_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.fail(error)


class Source:
    """A failure ends the captures that it concerns and no others. Only `run` raises it."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    def header(self, subject: Subject, frequency: int) -> Header:
        """What a recording of this subject starts with."""
        raise NotImplementedError

    def start(self, captures: Sequence[Capture]) -> None:
        """Add these, which may be none, and undo a `suspend`. Each must be stopped in the end."""
        raise NotImplementedError

    def collect(self) -> None:
        """Give each sink what was sampled since the call before. Never waits."""
        raise NotImplementedError

    def stop(self, captures: Collection[Capture]) -> None:
        """Release these subjects, and give their sinks the last batches."""
        raise NotImplementedError

    def suspend(self) -> None:
        """Let go of all that a host has only one of, until the next `start`."""

    def last_heard(self) -> float:
        """When the quietest worker last made progress, by `time.monotonic`."""
        raise NotImplementedError

    def run(self, captures: Sequence[Capture], stopping: Callable[[], bool]) -> None:
        """Feed the sinks until all have ended, one has failed, or `stopping` says so."""
        try:
            self.start(captures)
            while _are_under_way(captures) and not stopping():
                self.runner.wait(_BATCH_INTERVAL)
                self.collect()
        finally:
            self.stop(captures)
        for capture in captures:
            if capture.failure:
                raise capture.failure


def _are_under_way(captures: Sequence[Capture]) -> bool:
    failed = any(capture.failure for capture in captures)
    return not failed and any(capture.ending is None for capture in captures)
