"""Samples on hardware events. Xen has one xenoprof for the whole host, so subjects share it."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import reduce

from agent.base.errors import AgentError
from agent.capture.source import Capture, Source
from agent.recording.facts import Batch, Header, Sample, Tally
from agent.recording.modules import Module
from agent.sampling.subject import Subject
from agent.targets.xen.counters.counting import Counting
from agent.targets.xen.counters.plan import Plan
from agent.targets.xen.counters.report import RUNNING, CounterReport, Overflow
from agent.targets.xen.host import Host
from agent.targets.xen.hypervisor import XEN_CODE
from agent.targets.xen.subject import DomainSubject
from hypercall.domains import Domain
from hypercall.xenoprof import MAX_DOMAINS
from symbolize.unwind.end import End


class EventSource(Source):
    """xenoprof takes no change of guests while it runs, so each restarts it and leaves a gap.

    The captures, and not `plan`, say which domains to sample. `hypervisor` is Xen's own code.
    """

    def __init__(
        self,
        host: Host,
        plan: Plan,
        hypervisor: Module,
        on_restart: Callable[[], object] = lambda: None,
    ) -> None:
        super().__init__(host.runner)
        self._host = host
        self._plan = plan
        self._hypervisor = hypervisor
        self._on_restart = on_restart
        periods = " or ".join(f"{event.period:,} {event.name}" for event in plan.events)
        self._note = f"A sample stands for {periods}. It has no stack: Xen logs one address."
        # How far each capture's batches reach, on the runner's clock.
        self._reached: dict[Capture, int] = {}
        self._counting: Counting | None = None

    def header(self, subject: Subject, frequency: int) -> Header:
        names = tuple(event.name for event in self._plan.events)
        return replace(subject.header(frequency=0), events=names)

    def start(self, captures: Sequence[Capture]) -> None:
        room = MAX_DOMAINS - len(self._reached)
        for capture in captures[room:]:
            capture.fail(AgentError(f"xenoprof samples at most {MAX_DOMAINS} guests at once"))
        for capture in captures[:room]:
            self.suspend()
            self._reached[capture] = 0
            with capture.catching_failure():
                capture.subject.add_modules(capture.sink)
                capture.sink.add_module(self._hypervisor)
        if self._counting or not (live := self._live()):
            return
        try:
            plan = replace(self._plan, domains=[_domain(capture) for capture in live])
            self._counting = Counting(self._host, plan)
        except Exception as error:
            self._fail_all(error)
            return
        if any(capture.origin is not None for capture in live):
            self._on_restart()

    def collect(self) -> None:
        if self._counting:
            self._deliver_reports(self._counting)
            if self._counting.finished:
                _end(self._live())

    def stop(self, captures: Collection[Capture]) -> None:
        staying = {each: time for each, time in self._reached.items() if each not in captures}
        # The monitor has let go of a domain that ended, but not of one that runs on.
        if not staying or any(not each.ending for each in self._reached if each in captures):
            self.suspend()
        self._reached = staying
        _end(captures)

    def suspend(self) -> None:
        if counting := self._counting:
            self._counting = None
            try:
                counting.close()
            except Exception as error:
                self._fail_all(error)
            while not counting.finished:
                self._deliver_reports(counting)

    def last_heard(self) -> float:
        return self._counting.last_heard if self._counting else time.monotonic()

    def _live(self) -> list[Capture]:
        return [capture for capture in self._reached if capture.ending is None]

    def _fail_all(self, error: Exception) -> None:
        for capture in self._live():
            capture.fail(error)

    def _deliver_reports(self, counting: Counting) -> None:
        try:
            reports = counting.take()
        except Exception as error:
            self._fail_all(error)
            return
        if not reports:
            return
        report = reduce(CounterReport.extended, reports)
        report.check_times()
        for capture in self._live():
            with capture.catching_failure():
                self._deliver(capture, report)
        # The monitor has restarted xenoprof by itself, to let go of the dead.
        if report.endings and report.gap:
            self._on_restart()

    def _deliver(self, capture: Capture, report: CounterReport) -> None:
        if capture.origin is None:
            capture.origin = self._reached[capture] = report.start
        start, self._reached[capture] = self._reached[capture], report.end
        report = replace(report, start=start, gap=report.gap + report.start - start)
        capture.gap_time += report.gap
        domain_id, running = _domain(capture).id, 0
        for figure, value in report.of_domain(domain_id).items():
            capture.counters[figure.name, figure.unit, report.label_of(figure)] += value
            if figure.name == RUNNING:
                running += value
        if rows := report.rows(domain_id):
            capture.sink.add_facts("counters", rows)
        capture.warnings += [note for note in report.notes if note not in capture.warnings]
        overflows = (each for each in report.overflows if each.domain == domain_id)
        samples = sorted(self._sample(each, capture.origin) for each in overflows)
        batch = Batch(samples, Tally(duration=report.end - report.start, cpu_time=running))
        capture.deliver(batch, [self._note], report.endings.get(domain_id))

    def _sample(self, overflow: Overflow, origin: int) -> Sample:
        # A recording tells Xen's samples by their address, so that must agree with what Xen said.
        address = overflow.address
        if overflow.in_xen != (address in XEN_CODE):
            address = XEN_CODE.start if overflow.in_xen else 0
        return Sample(
            max(overflow.time - origin, 0),
            overflow.vcpu,
            self._plan.events[overflow.event].period,
            overflow.event,
            False,
            End.LEAF_ONLY,
            address.to_bytes(8, "little"),
        )


def _domain(capture: Capture) -> Domain:
    assert isinstance(capture.subject, DomainSubject)
    return capture.subject.domain


def _end(captures: Collection[Capture]) -> None:
    for capture in captures:
        capture.ending = capture.ending or ""
