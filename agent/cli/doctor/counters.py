"""What `doctor` says of the counters: which sources this host has, and whether they count."""

from collections.abc import Iterator
from contextlib import closing

from agent.base.errors import AgentError
from agent.base.units import MILLISECOND, SECOND
from agent.cli.doctor.check import Check
from agent.cli.stat_run import choose_domains, joined
from agent.targets.xen.counters import overflows, tracing, vpmu
from agent.targets.xen.counters import report as names
from agent.targets.xen.counters.counting import Counting
from agent.targets.xen.counters.events import CYCLES, INSTRUCTIONS, parse_events
from agent.targets.xen.counters.plan import Plan, make_plan
from agent.targets.xen.counters.report import CounterReport
from agent.targets.xen.host import Host
from hypercall.domains import Domain, list_domains
from hypercall.xen import Xen

_TRIAL = 2 * SECOND
_LEAST_RUNNING = 100 * MILLISECOND
# A CPU's clock can be well off the TSC's rate, but not by more than this.
_CYCLES_PER_NANOSECOND = (0.3, 7.0)
_INSTRUCTIONS_PER_CYCLE = (0.02, 8.0)
_DO_NOT_TRUST = "Do not trust these figures on this host, and please report this with `xl info`."


def sources(host: Host) -> Iterator[Check]:
    xen = host.xen
    try:
        tracing.trace_info(xen)
        yield Check(True, "xentrace", "`stat` has waiting times, switches and migrations")
    except tracing.TraceUnavailableError as reason:
        advice = "`stat` gives only running time. For more, use a Xen built with trace buffers."
        yield Check(None, "xentrace", str(reason), advice)
    yield _xenoprof(host)
    try:
        vpmu.require_mode_all(xen)
        vpmu.readers_for(xen, [domain for domain in list_domains(xen) if domain.id])
        yield Check(True, "vPMU", "in mode `all`, so `stat --event` counts on each physical CPU")
    except vpmu.VpmuUnavailableError as reason:
        finding, _, advice = str(reason).partition(": ")
        yield Check(None, "vPMU", finding, advice and f"For `stat --event`, {advice}.")


def _xenoprof(host: Host) -> Check:
    try:
        if overflows.require_xenoprof(host.xen):
            return Check(True, "xenoprof", "present, and in use by a profiler")
        profiler = overflows.probe(host)
    except AgentError as reason:
        advice = "`record --event` needs it: Xen up to 4.21, built with it, a PV dom0 and no Zen."
        return Check(None, "xenoprof", str(reason), advice)
    finding = f"`--event` has {profiler.counters} counters ({profiler.cpu_type})"
    return Check(True, "xenoprof", finding)


def self_check(host: Host) -> Iterator[Check]:
    """Count the busiest guest for a moment, and hold the figures against Xen's and common sense."""
    try:
        guest = _busiest(host.xen)
        try:
            plan = make_plan(host, [guest], parse_events([CYCLES, INSTRUCTIONS]), _TRIAL)
        except AgentError as error:
            plan = Plan([guest], duration=_TRIAL)
            yield Check(False, "Hardware events", str(error))
        with closing(Counting(host, plan)) as counting:
            (report,) = joined(counting.follow(_TRIAL, lambda: False))
    except AgentError as error:
        yield Check(False, "Counters", str(error))
        return
    running = _total(report, names.RUNNING)
    if running < _LEAST_RUNNING:
        yield Check(
            False, "Counters", f"'{guest.name}' hardly ran", "Give a guest work, and retry."
        )
        return
    if names.DISAGREEMENT in report.notes:
        yield _verdict("Ledger", "Xen's trace contradicts itself", plausible=False)
    elif cpu_time := _total(report, names.CPU_TIME):
        finding = f"'{guest.name}' ran for {running / cpu_time:.1%} of Xen's own cpu_time"
        yield _verdict("Ledger", finding, abs(running / cpu_time - 1) <= names.TIME_TOLERANCE)
    if plan.events:
        yield _events(report, "xenoprof" if plan.needs_xenoprof else "vPMU", running)


def _events(report: CounterReport, source: str, running: int) -> Check:
    cycles, instructions = _total(report, CYCLES), _total(report, INSTRUCTIONS)
    if not cycles:
        advice = (
            "The CPU's counters do not reach Xen, as when Xen itself runs in a virtual machine."
        )
        return Check(False, "Hardware events", f"{source} counted no cycles", advice)
    rate, ratio = cycles / running, instructions / cycles
    limits = ((rate, _CYCLES_PER_NANOSECOND), (ratio, _INSTRUCTIONS_PER_CYCLE))
    finding = f"{source} counted {rate:.2f} GHz and {ratio:.2f} instructions a cycle"
    return _verdict("Hardware events", finding, all(a <= value <= b for value, (a, b) in limits))


def _verdict(subject: str, finding: str, plausible: bool) -> Check:
    return Check(plausible, subject, finding, "" if plausible else _DO_NOT_TRUST)


def _total(report: CounterReport, name: str) -> int:
    """Of all vCPUs or, where there are figures only for those, of all physical CPUs."""
    values = {key: value.amount for key, value in report.values().items() if key.name == name}
    return sum(value for figure, value in values.items() if figure.domain) or sum(values.values())


def _busiest(xen: Xen) -> Domain:
    before = {domain.id: domain.cpu_time for domain in choose_domains(xen, ())}
    xen.transport.sleep_until(xen.transport.now() + _LEAST_RUNNING)
    return max(choose_domains(xen, ()), key=lambda now: now.cpu_time - before.get(now.id, 0))
