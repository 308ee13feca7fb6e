"""Runs a monitor where its death does no harm: under the guardian, unless Xen is simulated."""

import gc
import mmap
import pickle
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack

from agent.base.units import SECOND
from agent.supervise.guardian import Guardian
from agent.supervise.worker import SLICE, Worker
from agent.targets.xen.counters import overflows, ownership
from agent.targets.xen.counters.monitor import Claims, Monitor
from agent.targets.xen.counters.plan import Plan
from agent.targets.xen.counters.report import Report
from hypercall.xen import Xen

_FOREVER = 2**62


class Counting:
    """Follows a plan until its time is up, its domains have all ended or `close` is called.

    `close` must be called in any case, and puts Xen back as it was.
    """

    def __init__(self, release_claims: Callable[[], object]) -> None:
        self._release_claims = release_claims
        self._end: int | None = None

    def take(self) -> list[Report]:
        """What has been counted since the call before, also after `close`. Never waits.

        Each report starts where the one before ended.
        """
        reports = self._reports()
        for report in reports:
            if self._end is not None:
                report.gap += report.start - self._end
                report.start = self._end
            self._end = report.end
        return reports

    def follow(self, step: int, stopping: Callable[[], bool], paced: bool) -> Iterator[Report]:
        """Reports of about `step` each. When `paced`, a simulation keeps to real time."""
        joined, boundary = None, None
        while not self.finished:
            if stopping():
                self.close()
            else:
                self._wait(paced)
            for report in self.take():
                boundary = boundary or report.start + step
                joined = joined.extended(report) if joined else report
                if joined.end > boundary - SLICE // 2:
                    yield joined
                    boundary += step * ((joined.end + SLICE // 2 - boundary) // step + 1)
                    joined = None
        if joined:
            yield joined

    @property
    def finished(self) -> bool:
        """Whether it is over, and `take` has returned everything."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def _reports(self) -> list[Report]:
        raise NotImplementedError

    def _wait(self, paced: bool) -> None:
        raise NotImplementedError


def start_counting(xen: Xen, plan: Plan) -> Counting:
    with ExitStack() as stack:
        sampling = overflows.claim_xenoprof(xen) if plan.needs_xenoprof else None
        if sampling:
            stack.callback(sampling.drop)
        if tracing := ownership.acquire(xen, ownership.XENTRACE):
            stack.callback(tracing.drop)
        claims = Claims(tracing, sampling)
        if xen.transport.simulated:
            return _InlineCounting(xen, Monitor(xen, plan, claims), plan, stack.pop_all().close)
        return _GuardedCounting(_MonitorWorker(xen, plan, claims), stack.pop_all().close)


class _InlineCounting(Counting):
    """A simulated host lives in this process, and whoever waits moves its time on."""

    def __init__(
        self, xen: Xen, monitor: Monitor, plan: Plan, release: Callable[[], object]
    ) -> None:
        super().__init__(release)
        self._clock = xen.transport
        self._monitor: Monitor | None = monitor
        self._stop_at = monitor.started + (plan.duration or _FOREVER)
        self._unread: list[Report] = []

    @property
    def finished(self) -> bool:
        return not self._monitor and not self._unread

    def close(self) -> None:
        if self._monitor:
            monitor, self._monitor = self._monitor, None
            self._unread.append(monitor.close())
            self._release_claims()

    def _reports(self) -> list[Report]:
        if self._monitor and self._clock.now() < self._stop_at:
            self._unread.append(self._monitor.take())
        if self._monitor and (self._clock.now() >= self._stop_at or not self._monitor.live):
            self.close()
        reports, self._unread = self._unread, []
        return reports

    def _wait(self, paced: bool) -> None:
        real_end = time.monotonic() + SLICE / SECOND
        if self._monitor:
            self._monitor.run_slice(self._stop_at)
        if paced:
            time.sleep(max(real_end - time.monotonic(), 0))


class _GuardedCounting(Counting):
    def __init__(self, worker: Worker, release: Callable[[], object]) -> None:
        super().__init__(release)
        self._over = threading.Event()
        self.guardian = Guardian(worker, 0, self._over)

    @property
    def finished(self) -> bool:
        return self.guardian.drained

    def close(self) -> None:
        self.guardian.stop()
        self._release_claims()

    def _reports(self) -> list[Report]:
        return [pickle.loads(content) for content in self.guardian.take() if content]

    def _wait(self, paced: bool) -> None:
        self._over.wait(SLICE / SECOND)


class _MonitorWorker(Worker):
    def __init__(self, xen: Xen, plan: Plan, claims: Claims) -> None:
        self._xen = xen
        self._plan = plan
        self._claims = claims
        self._monitor: Monitor | None = None
        self._unsent = b""
        # Shared, so that a child which replaces a dead one stops at the same time.
        self._stop_at = memoryview(mmap.mmap(-1, 8)).cast("q")

    def descriptors(self) -> Collection[int]:
        return [claim.descriptor for claim in self._claims if claim]

    def begin(self, order: int) -> None:
        from hypercall.native import NativeTransport

        # The parent's connection to xenstore and its hypercall buffers are not ours to use.
        self._own_xen = Xen(NativeTransport())
        self._monitor = Monitor(self._own_xen, self._plan, self._claims)
        if not self._stop_at[0]:
            self._stop_at[0] = self._monitor.started + (self._plan.duration or _FOREVER)
        gc.freeze()

    def work(self, order: int) -> bytes:
        if self._monitor is None:
            self._monitor = Monitor(self._own_xen, self._plan, self._claims)
            unsent, self._unsent = self._unsent, b""
            return unsent
        gc.collect()  # it is off in a worker, and construct leaves cycles behind
        if not self._monitor.run_slice(self._stop_at[0]):
            self.ending = ""
            return b""
        return pickle.dumps(self._monitor.take())

    def rest(self) -> None:
        """Nobody is listening, so the NMIs stop and no guest can be left a zombie."""
        if self._monitor:
            monitor, self._monitor = self._monitor, None
            self._unsent = pickle.dumps(monitor.close())

    def end(self) -> bytes:
        self.rest()
        return self._unsent

    def rescue(self) -> None:
        for claim in filter(None, self._claims):
            ownership.undo(self._xen, claim)
