"""Runs workers. Nothing above this asks whether they run in children or in this process."""

import threading
import time
from typing import TYPE_CHECKING, Protocol

from agent.base.clock import Clock
from agent.base.units import SECOND
from agent.supervise.claims import ClaimDirectory, Claims
from agent.supervise.guardian import Guardian
from agent.supervise.worker import Worker

if TYPE_CHECKING:
    from concurrent.futures import Executor


class Job(Protocol):
    """A worker that has been started."""

    frequency: int
    """May be changed, and reaches the worker within a few slices."""
    ending: str | None
    """Once the work is over: why, or empty if it ran its time or was stopped."""
    restarts: int
    """How often the worker died or stalled, and was replaced."""

    @property
    def last_heard(self) -> float:
        """When the worker last made progress, by `time.monotonic`."""

    @property
    def drained(self) -> bool:
        """Whether the work is over, and `take` has nothing more to return or raise."""

    def take(self) -> list[bytes]:
        """The results since the call before. Never waits."""

    def request_stop(self) -> None:
        """Begin to stop, so that many jobs can do so at once."""

    def stop(self) -> None:
        """End the work and release all that it held. One more `take` returns the rest."""


class Runner(Protocol):
    clock: Clock
    claims: Claims

    def start(self, worker: Worker, frequency: int = 0) -> Job: ...

    def wait(self, duration: int) -> None:
        """Let the jobs work for this many nanoseconds. It may return early when one ends."""

    def new_seed(self) -> int:
        """For a worker's random numbers."""

    def executor(self, threads: int) -> "Executor":
        """For slow calls that the caller should not have to wait for."""


class ForkingRunner:
    """Gives each worker a child process and a guardian."""

    def __init__(self) -> None:
        self.clock = Clock()
        self.claims: Claims = ClaimDirectory()
        self._one_finished = threading.Event()

    def start(self, worker: Worker, frequency: int = 0) -> Job:
        return Guardian(worker, frequency, self._one_finished)

    def wait(self, duration: int) -> None:
        self._one_finished.wait(duration / SECOND)
        self._one_finished.clear()

    def new_seed(self) -> int:
        return time.time_ns()

    def executor(self, threads: int) -> "Executor":
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(threads)
