"""One run of `stat`, from finding the domains to the last table."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

import click

from agent.base.errors import AgentError
from agent.cli.interrupts import Interrupts
from agent.cli.messages import say, say_ending, say_outcomes, warn
from agent.cli.stat_table import StatFormatter
from agent.supervise.worker import SLICE
from agent.targets.xen.counters.counting import Counting
from agent.targets.xen.counters.events import Event
from agent.targets.xen.counters.plan import make_plan
from agent.targets.xen.counters.report import CounterReport
from agent.targets.xen.host import Simulation, open_host
from agent.targets.xen.recovery import recover
from hypercall.domains import Domain, find_domain, list_domains
from hypercall.xen import Xen


def count(
    simulation: Simulation | None,
    wanted: Sequence[str],
    events: Sequence[Event],
    duration: int | None,
    interval: int | None,
    as_json: bool,
) -> None:
    with closing(open_host(simulation)) as host, Interrupts() as stopping:
        say_outcomes(recover(host))
        domains = choose_domains(host.xen, wanted)
        plan = make_plan(host, domains, events, duration)
        with closing(Counting(host, plan)) as counting:
            if not duration and not interval and sys.stderr.isatty():
                say("Counting. Ctrl-C stops and shows the figures.")
            told: set[str] = set()
            reports = _with_messages(counting.follow(interval or SLICE, stopping), domains, told)
            table = None
            for report in reports if interval else joined(reports):
                report.check_times()
                _tell_notes(report, told)
                table = table or StatFormatter(domains, events, report.start)
                if as_json:
                    click.echo(json.dumps(table.document(report)))
                else:
                    click.echo("\n".join(table.lines(report, bool(interval))))


def choose_domains(xen: Xen, wanted: Sequence[str]) -> list[Domain]:
    found = [find_domain(xen, name) for name in wanted]
    found = found or [domain for domain in list_domains(xen) if domain.id and not domain.ended]
    if not found:
        raise AgentError("no guest is running, so there is nothing to count")
    return list({domain.id: domain for domain in found}.values())


def joined(reports: Iterable[CounterReport]) -> Iterator[CounterReport]:
    """All of them as one, without their samples, so that a long run takes no more memory."""
    whole = None
    for report in reports:
        report.overflows.clear()
        whole = whole.extended(report) if whole else report
    if whole:
        yield whole


def _with_messages(
    reports: Iterable[CounterReport], domains: Sequence[Domain], told: set[str]
) -> Iterator[CounterReport]:
    """Tell of each caveat and each ending once, when it comes."""
    names = {domain.id: domain.name for domain in domains}
    for report in reports:
        _tell_notes(report, told)
        for domain_id in report.endings.keys() & names.keys():
            say_ending(names.pop(domain_id), report.endings[domain_id])
        yield report


def _tell_notes(report: CounterReport, told: set[str]) -> None:
    for note in report.notes:
        if note not in told:
            told.add(note)
            warn(note)
