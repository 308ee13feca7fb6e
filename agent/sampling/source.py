"""What `record`, `top` and `dump` consume: a source that feeds one sink for each subject."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Protocol

from agent import __version__
from agent.base.units import MILLISECOND
from agent.recording.facts import Batch, Header
from agent.recording.modules import Module
from agent.sampling.samplers import Samplers, Sampling
from agent.sampling.target import Target

BATCH_INTERVAL = 250 * MILLISECOND


class Sink(Protocol):
    """A recorder, or anything else that follows a run."""

    def add_module(self, module: Module) -> None: ...

    def add(self, batch: Batch) -> None: ...

    def add_facts(self, kind: str, value: Any) -> None: ...


class Subject(Protocol):
    """A domain or a process that is ready to be sampled."""

    def header(self, frequency: int) -> Header: ...

    def open_target(self) -> Target: ...

    def introduce(self, sink: Sink) -> None:
        """Tell a new sink all that is known of the subject's code."""

    def deliver(self, sink: Sink, batch: Batch, sampling: Sampling) -> None:
        """Pass on a batch of the sampling, along with any changes to the code that it ran."""


class Source(Protocol):
    headers: Sequence[Header]

    def run(self, sinks: Sequence[Sink], stopping: Callable[[], bool]) -> Sequence[str]:
        """Feed each header's sink until the end. Returns why each subject ended, if it did."""


def new_header(**facts: Any) -> Header:
    """A header for a run that starts now, on this machine."""
    machine = os.uname()
    return Header(
        started=time.time_ns(),
        host=machine.nodename,
        host_release=machine.release,
        agent_version=__version__,
        command_line=("unikprof-agent", *sys.argv[1:]),
        **facts,
    )


class TimerSource:
    """Samples each subject at a fixed rate."""

    def __init__(
        self, samplers: Samplers, subjects: Sequence[Subject], frequency: int, duration: int | None
    ) -> None:
        self.headers: Sequence[Header] = [subject.header(frequency) for subject in subjects]
        self._samplers = samplers
        self._subjects = subjects
        self._frequency = frequency
        self._duration = duration

    def run(self, sinks: Sequence[Sink], stopping: Callable[[], bool]) -> Sequence[str]:
        with ExitStack() as stack:
            samplings: list[Sampling] = []
            for subject in self._subjects:
                target = subject.open_target()
                samplings.append(self._samplers.start(target, self._frequency, self._duration))
                stack.callback(samplings[-1].stop)
            for subject, sink in zip(self._subjects, sinks, strict=True):
                subject.introduce(sink)
            while any(sampling.ending is None for sampling in samplings):
                if stopping():
                    stack.close()
                else:
                    self._samplers.wait(BATCH_INTERVAL)
                for subject, sampling, sink in zip(self._subjects, samplings, sinks, strict=True):
                    if sampling.ending is None:
                        subject.deliver(sink, sampling.take(), sampling)
        return [sampling.ending or "" for sampling in samplings]
