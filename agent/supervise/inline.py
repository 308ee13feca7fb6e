"""The runner for a simulated host, which lives in this process and has a virtual clock.

A forked worker would get a copy of the host, so here the workers take turns, one step at a time.
"""

import heapq
import itertools
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

from agent.base.clock import Clock
from agent.base.units import SECOND
from agent.supervise.claims import Claims
from agent.supervise.runner import Job
from agent.supervise.worker import Worker

_Result = TypeVar("_Result")


class InlineRunner:
    """When `paced`, virtual time runs no faster than real time."""

    def __init__(self, clock: Clock, seed: int = 0, paced: bool = False) -> None:
        self.clock = clock
        self.claims = Claims()
        self._seeds = itertools.count(seed << 16)
        self._paced = paced
        self._jobs: list[_InlineJob] = []

    def start(self, worker: Worker, frequency: int = 0) -> Job:
        self._jobs.append(_InlineJob(worker, frequency))
        return self._jobs[-1]

    def wait(self, duration: int) -> None:
        real_end = time.monotonic() + duration / SECOND
        self._jobs = [job for job in self._jobs if job.ending is None]
        workers = [job.worker for job in self._jobs]
        until = min([self.clock.now() + duration, *(worker.stop_at for worker in workers)])
        turns = sorted((worker.deadline, index) for index, worker in enumerate(workers))
        while turns and turns[0][0] < until:
            deadline, index = heapq.heappop(turns)
            self.clock.sleep_until(deadline)
            workers[index].step()
            if workers[index].ending is None:
                heapq.heappush(turns, (workers[index].deadline, index))
        self.clock.sleep_until(until)
        if self._paced:
            time.sleep(max(real_end - time.monotonic(), 0))

    def new_seed(self) -> int:
        return next(self._seeds)

    def executor(self, threads: int) -> Executor:
        return _InlineExecutor()


class _InlineJob:
    def __init__(self, worker: Worker, frequency: int) -> None:
        self.worker = worker
        self.frequency = frequency
        self.ending: str | None = None
        self.restarts = 0
        self._results: list[bytes] = []
        worker.begin(frequency)

    @property
    def last_heard(self) -> float:
        return time.monotonic()

    @property
    def drained(self) -> bool:
        return self.ending is not None and not self._results

    def take(self) -> list[bytes]:
        if not self._is_over():
            self._results.append(self.worker.collect(self.frequency))
        if self._is_over():
            self.stop()
        results, self._results = self._results, []
        return results

    def request_stop(self) -> None:
        """`stop` has nothing to wait for."""

    def stop(self) -> None:
        if self.ending is None:
            try:
                self._results.append(self.worker.end())
            finally:
                self.ending = self.worker.ending or ""

    def _is_over(self) -> bool:
        worker = self.worker
        ended = self.ending is not None or worker.ending is not None
        return ended or worker.clock.now() >= worker.stop_at


class _InlineExecutor(Executor):
    """Only one thread may call a simulated host, so the work is done at once."""

    def submit(self, work: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> Future[_Result]:
        future: Future[_Result] = Future()
        try:
            future.set_result(work(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future
