"""Runs a monitor as a worker, so that Xen is put back as it was even if the monitor dies."""

import gc
import pickle
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack

from agent.base.units import MILLISECOND
from agent.supervise.worker import SLICE, Worker
from agent.targets.xen.counters import overflows, ownership
from agent.targets.xen.counters.monitor import Monitor, MonitorClaims
from agent.targets.xen.counters.plan import Plan
from agent.targets.xen.counters.report import CounterReport
from agent.targets.xen.host import Host

_POLL_INTERVAL = 25 * MILLISECOND


class Counting:
    """Follows a plan until its time is up, its domains have all ended or `close` is called.

    `close` must be called in any case, and puts Xen back as it was.
    """

    def __init__(self, host: Host, plan: Plan) -> None:
        self._runner = host.runner
        self._end: int | None = None
        with ExitStack() as claims:
            sampling = overflows.claim_xenoprof(host) if plan.needs_xenoprof else None
            if sampling:
                claims.callback(sampling.drop)
            if tracing := ownership.acquire(host, ownership.XENTRACE):
                claims.callback(tracing.drop)
            worker = _MonitorWorker(host, plan, MonitorClaims(tracing, sampling))
            self._job = host.runner.start(worker)
            self._claims = claims.pop_all()

    @property
    def finished(self) -> bool:
        """Whether it is over, and `take` has returned everything."""
        return self._job.drained

    @property
    def last_heard(self) -> float:
        return self._job.last_heard

    def take(self) -> list[CounterReport]:
        """What has been counted since the call before, also after `close`. Never waits.

        Each report starts where the one before ended.
        """
        reports = [pickle.loads(content) for content in self._job.take() if content]
        for report in reports:
            if self._end is not None:
                report.gap += report.start - self._end
                report.start = self._end
            self._end = report.end
        return reports

    def follow(self, step: int, stopping: Callable[[], bool]) -> Iterator[CounterReport]:
        """Reports of about `step` each."""
        joined, boundary = None, None
        while not self.finished:
            if stopping():
                self.close()
            else:
                self._runner.wait(SLICE)
            for report in self.take():
                boundary = boundary or report.start + step
                joined = joined.extended(report) if joined else report
                if joined.end > boundary - SLICE // 2:
                    yield joined
                    boundary += step * ((joined.end + SLICE // 2 - boundary) // step + 1)
                    joined = None
        if joined:
            yield joined

    def close(self) -> None:
        self._job.stop()
        self._claims.close()


class _MonitorWorker(Worker):
    """Its results are pickled reports."""

    def __init__(self, host: Host, plan: Plan, claims: MonitorClaims) -> None:
        super().__init__(host.runner.clock, plan.duration)
        self._host = host
        self._plan = plan
        self._claims = claims
        self._monitor: Monitor | None = None
        self._seed = host.runner.new_seed()
        self._polled = 0
        self._unsent = b""

    def descriptors(self) -> Collection[int]:
        return [claim.descriptor for claim in self._claims if claim]

    def begin(self, frequency: int) -> None:
        self._xen = self._host.connect()
        self._monitor = Monitor(self._xen, self._plan, self._claims, self._seed)
        self._polled = self._monitor.started
        self.count_duration_from(self._monitor.started)

    def work(self, frequency: int) -> bytes:
        if self._monitor is None:
            self._monitor = Monitor(self._xen, self._plan, self._claims, self._seed)
            unsent, self._unsent = self._unsent, b""
            return unsent
        gc.collect()  # it is off in a child, and construct leaves cycles behind
        # Slices end at multiples of their length, which keeps `stat --interval` exact.
        now = self.clock.now()
        end = min(now + SLICE - (now - self._monitor.started) % SLICE, self.stop_at)
        while self.clock.now() < end:
            self.clock.sleep_until(min(self.deadline, end))
            self.step()
        if self.clock.now() >= self.stop_at:
            self.ending = ""
            return b""
        return self.collect(frequency)

    @property
    def deadline(self) -> int:
        assert self._monitor
        return self._monitor.next_poll(self._polled + _POLL_INTERVAL)

    def step(self) -> None:
        assert self._monitor
        self._monitor.poll()
        self._polled = self.clock.now()

    def collect(self, frequency: int) -> bytes:
        assert self._monitor
        report = self._monitor.take()
        if not self._monitor.live:
            self.ending = ""
        return pickle.dumps(report)

    def suspend(self) -> None:
        """Nobody is listening, so the NMIs stop and no guest can be left a zombie."""
        if self._monitor:
            monitor, self._monitor = self._monitor, None
            self._unsent = pickle.dumps(monitor.close())

    def end(self) -> bytes:
        self.suspend()
        return self._unsent

    def rescue(self) -> None:
        for claim in filter(None, self._claims):
            ownership.undo(self._host.xen, claim)
