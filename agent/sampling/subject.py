"""What a source knows of the domain or process that it samples."""

import os
import sys
import time
from typing import Any, Protocol, runtime_checkable

from agent import __version__
from agent.recording.facts import Batch, Header
from agent.recording.sink import Sink
from agent.sampling.target import Target


class Subject(Protocol):
    """A domain or a process that is ready to be sampled."""

    def header(self, frequency: int) -> Header: ...

    def add_modules(self, sink: Sink) -> None:
        """Tell a new sink all that is known of the subject's code."""

    def deliver(self, sink: Sink, batch: Batch, origin: int, ending: str | None) -> None:
        """Pass on a batch, along with any changes to the code that it ran.

        Its times count from `origin`. `ending` is None for every batch but the last.
        """


@runtime_checkable
class PausedSubject(Subject, Protocol):
    """One that is paused for each sample. Its `Target` is the sampler's side."""

    def open_target(self) -> Target: ...

    def renew(self) -> bool:
        """Whether it has started other code, as when it boots, and now needs a new target."""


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
