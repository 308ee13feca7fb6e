"""Polls every source of figures about some domains, and joins what they give into reports."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from agent.base.units import MILLISECOND
from agent.supervise.claims import Claim
from agent.targets.xen.counters import report as names
from agent.targets.xen.counters.ledger import Ledger, Usage
from agent.targets.xen.counters.overflows import OverflowSampler
from agent.targets.xen.counters.plan import Plan
from agent.targets.xen.counters.readings import Readings
from agent.targets.xen.counters.report import CounterReport, Figure, Label
from agent.targets.xen.counters.tracing import IN_USE, Trace, TraceUnavailableError
from hypercall.domains import Domain, get_domain
from hypercall.xen import HypercallError, Xen
from hypercall.xentrace_records import Runstate, vcpu_key

_PERF_COUNTER_WIDTH = 64
# The trace's idea of the present lags a little, by the age of its latest record.
_TRACE_LAG = MILLISECOND


class MonitorClaims(NamedTuple):
    xentrace: Claim | None
    """None if another agent has it."""
    xenoprof: Claim | None


class Monitor:
    """Counts from its creation until `close`. It never pauses a guest."""

    def __init__(self, xen: Xen, plan: Plan, claims: MonitorClaims, seed: int) -> None:
        self._xen = xen
        self._claims = claims
        self._plan = plan
        self.live = {domain.id: domain for domain in plan.domains}
        self._report = CounterReport(0, 0, simulated=xen.transport.simulated)
        self._cpu_times: dict[tuple[int, int], int] = {}
        self._slack = 0
        self._counts: dict[int, tuple[int, ...]] = {}
        self._traced: tuple[Trace, Ledger] | None = None
        self._sampler: OverflowSampler | None = None
        with ExitStack() as stack:
            self._readings = Readings(plan, xen.transport, seed, stack)
            self._start(stack)
            self._stack = stack.pop_all()
        self.started = self._report.start

    def next_poll(self, latest: int) -> int:
        return min([latest, *self._readings.deadlines.values()])

    def poll(self) -> None:
        """Take the readings that are due, and empty Xen's rings of samples, which fill soon."""
        self._readings.read_due()
        self._take_overflows()

    def take(self) -> CounterReport:
        """Everything since the call before."""
        self._collect()
        if self._drop_ended() and self._sampler:
            self._restart_sampler(self._sampler)
        return self._finish_report()

    def close(self) -> CounterReport:
        """Put Xen back as it was, and return the last report."""
        with self._stack:
            if self._sampler:
                self._sampler.stop()
            self._collect()
            self._drop_ended()
            return self._finish_report()

    def _start(self, stack: ExitStack) -> None:
        plan = self._plan
        self._drop_ended()
        try:
            self._traced = self._start_trace(stack)
            self._readings.follow(self._traced[0])
        except TraceUnavailableError as reason:
            missing = "waiting, blocking and switches"
            if plan.vpmu_readers:
                missing += " and per-vCPU events"
            self._report.notes.append(
                f"Running time is Xen's cpu_time, and there are no figures for {missing}: {reason}"
            )
        if self._claims.xenoprof:
            self._sampler = OverflowSampler(self._xen, self._claims.xenoprof, plan.events)
            stack.callback(self._sampler.close)
            self._sampler.start(self.live)
        # The first look only sets the point from which everything counts.
        self._collect()
        first = self._finish_report()
        self._report.notes, self._report.endings = first.notes, first.endings

    def _start_trace(self, stack: ExitStack) -> tuple[Trace, Ledger]:
        if self._claims.xentrace is None:
            raise TraceUnavailableError(IN_USE)
        trace = Trace(self._xen, self._claims.xentrace)
        with ExitStack() as attempt:
            attempt.callback(trace.close)
            trace.start()
            # Any change after this look at the vCPUs is in a record, and overrides it.
            infos = self._vcpu_infos()
            records, complete_until = trace.first_records()
            stack.push(attempt.pop_all())
        events = len(self._plan.events) if self._plan.vpmu_readers else 0
        start = min(record[0] for record in records)
        ledger = Ledger(self._xen.physinfo().max_cpu_id + 1, start, events, _PERF_COUNTER_WIDTH)
        self._assume_states(ledger, infos)
        ledger.add(records)
        ledger.settle(complete_until)
        ledger.take()
        ledger.contradictions = 0
        return trace, ledger

    def _collect(self) -> None:
        counts = self._readings.read_all()
        if self._traced:
            trace, ledger = self._traced
            began = self._xen.transport.now()
            records, until = trace.read()
            self._report.end = trace.read_at
            infos = self._vcpu_infos()
            slack = self._xen.transport.now() - began + _TRACE_LAG
            self._report.slack, self._slack = max(slack, self._slack), slack
            ledger.add(records + self._readings.take())
            ledger.settle(until)
            self._add_usages(trace, ledger.take())
            keys = {vcpu_key(*vcpu) for vcpu in infos}
            if intervals := ledger.take_intervals():
                self._report.mixture.add(trace.read_at - self._report.start, intervals, keys)
                self._readings.set_pace(intervals, keys)
            ledger.forget_all_but(keys)
            self._assume_states(ledger, infos)
        else:
            self._report.end = self._xen.transport.now()
            infos = self._vcpu_infos()
        self._add_cpu_times(infos)
        self._take_overflows()
        self._add_physical_counts(counts)

    def _take_overflows(self) -> None:
        if self._sampler:
            self._sampler.poll(self._report)

    def _finish_report(self) -> CounterReport:
        report = self._report
        if self._traced and self._traced[1].contradictions:
            self._traced[1].contradictions = 0
            report.check_times(contradicted=True)
        self._report = CounterReport(report.end, report.end, simulated=report.simulated)
        return report

    def _vcpu_infos(self) -> dict[tuple[int, int], Any]:
        infos = {}
        for domain in self.live.values():
            # A domain may go at any moment, which `_drop_ended` then finds.
            with suppress(HypercallError):
                for vcpu in range(domain.vcpus):
                    infos[domain.id, vcpu] = self._xen.vcpu_info(domain.id, vcpu)
        return infos

    def _assume_states(self, ledger: Ledger, infos: Mapping[tuple[int, int], Any]) -> None:
        for (domain_id, vcpu), info in infos.items():
            ledger.assume(vcpu_key(domain_id, vcpu), _state(self.live[domain_id], info), info.cpu)

    def _add_usages(self, trace: Trace, usages: Mapping[int, Usage]) -> None:
        figures, shares = self._report.figures, self._report.shares
        for domain in self.live.values():
            for vcpu in range(domain.vcpus):
                if usage := usages.get(vcpu_key(domain.id, vcpu)):
                    for name, value in self._figures_of(trace, usage):
                        figures[Figure(domain.id, vcpu, name)] += value
                    for index, count in enumerate(usage.events):
                        name = self._plan.events[index].name
                        shares[Figure(domain.id, vcpu, name, Label.ESTIMATED), index] += count

    def _figures_of(self, trace: Trace, usage: Usage) -> Iterator[tuple[str, int]]:
        times = (names.RUNNING, names.WAITING, names.BLOCKED, names.PAUSED, names.UNKNOWN)
        for name, cycles in zip(times, usage[:5], strict=True):
            yield name, trace.nanoseconds(cycles)
        yield names.SWITCHES, usage.switches
        yield names.PAUSES, usage.pauses
        yield names.MIGRATIONS, usage.migrations
        yield names.TSC_CYCLES, usage.running
        if usage.events:
            yield names.MIXED, trace.nanoseconds(usage.mixed)

    def _add_cpu_times(self, infos: Mapping[tuple[int, int], Any]) -> None:
        name = names.CPU_TIME if self._traced else names.RUNNING
        for (domain_id, vcpu), info in infos.items():
            before = self._cpu_times.get((domain_id, vcpu), info.cpu_time)
            # Xen's figure steps back a little after it was read just as the vCPU was descheduled.
            self._cpu_times[domain_id, vcpu] = now = max(info.cpu_time, before)
            self._report.figures[Figure(domain_id, vcpu, name)] += now - before

    def _add_physical_counts(self, readings: dict[int, tuple[int, ...]]) -> None:
        for cpu, before in self._counts.items():
            for event, old, new in zip(self._plan.events, before, readings[cpu], strict=True):
                self._report.figures[Figure(None, cpu, event.name)] += new - old
        self._counts = readings

    def _drop_ended(self) -> bool:
        """Bring the live domains up to date. Says whether any has ended."""
        known, self.live = self.live, {}
        for domain in known.values():
            now = get_domain(self._xen, domain.id)
            if now is None or now.uuid != domain.uuid:
                self._report.endings[domain.id] = "destroyed"
            elif now.ended:
                self._report.endings[domain.id] = now.state
            else:
                self.live[domain.id] = now
        return len(self.live) < len(known)

    def _restart_sampler(self, sampler: OverflowSampler) -> None:
        """xenoprof keeps a dead domain as a zombie, and lets go only of all domains at once."""
        stopped = self._xen.transport.now()
        sampler.stop()
        self._take_overflows()
        sampler.close()
        if self.live:
            sampler.start(self.live)
            self._report.gap += self._xen.transport.now() - stopped


def _state(domain: Domain, info: Any) -> Runstate:
    if info.running:
        return Runstate.RUNNING
    if info.blocked:
        return Runstate.BLOCKED
    return Runstate.RUNNABLE if info.online and not domain.paused else Runstate.OFFLINE
