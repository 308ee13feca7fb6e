"""Turns the user's options into subjects that are ready to be sampled, and a source for them."""

import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from agent.base.errors import AgentError
from agent.capture.source import Capture, Source
from agent.capture.timer import TimerSource
from agent.cli.interrupts import Interrupts
from agent.cli.messages import say, say_ending, say_outcomes, warn
from agent.cli.params import split_lists
from agent.cli.target_options import DEFAULT_FREQUENCY, TargetOptions
from agent.profile.figures import length_of_time
from agent.recording.sink import Sink
from agent.sampling.subject import Subject
from agent.targets.image_options import ImageOptions
from agent.targets.xen.host import Host, Simulation, open_host
from agent.targets.xen.recovery import recover
from agent.targets.xen.subject import DomainSubject, wait_for_domain
from hypercall.domains import Domain, find_domain, get_domain
from hypercall.xen import Xen

if TYPE_CHECKING:
    from agent.targets.process.subject import ProcessSubject

_KILLED_BY_SIGNAL = 128


class Session:
    """A source and its subjects, which need only a sink for each of the `headers`."""

    def __init__(self, source: Source, subjects: Sequence[Subject], frequency: int = 0) -> None:
        self.headers = [source.header(subject, frequency) for subject in subjects]
        self._source = source
        self._subjects = subjects
        self._frequency = frequency
        self._captures: list[Capture] = []

    def run(self, sinks: Sequence[Sink], stopping: Callable[[], bool]) -> None:
        pairs = zip(self._subjects, sinks, strict=True)
        self._captures = [Capture(subject, sink, self._frequency) for subject, sink in pairs]
        self._source.run(self._captures, stopping)

    def say_endings(self) -> None:
        """Tell of each subject that ended before we did."""
        for header, capture in zip(self.headers, self._captures, strict=True):
            if capture.ending:
                say_ending(header.name, capture.ending)


@dataclass
class Attached:
    subjects: Sequence["DomainSubject | ProcessSubject"]
    host: Host | None = None

    def take_preserved(self) -> list[DomainSubject]:
        """Removes the domains that have ended, which cannot be sampled."""
        ended = [s for s in self.subjects if isinstance(s, DomainSubject) and s.domain.ended]
        self.subjects = [subject for subject in self.subjects if subject not in ended]
        return ended

    def timer(self, frequency: int, duration: int | None) -> Session:
        if not self.host:
            from agent.capture.process import ProcessTimerSource

            return Session(ProcessTimerSource(duration), self.subjects, frequency)
        source = TimerSource(self.host.runner, duration, may_cost=frequency > DEFAULT_FREQUENCY)
        return Session(source, self.subjects, frequency)

    def events(
        self, names: Sequence[str], period: int | None, duration: int | None, syms: Path | None
    ) -> Session:
        """Refuses an event that cannot be had, before any file is made."""
        from agent.capture.events import EventSource
        from agent.targets.xen.counters.events import parse_events
        from agent.targets.xen.counters.plan import make_plan
        from agent.targets.xen.hypervisor import xen_module

        assert self.host
        events = parse_events(split_lists(names), period)
        hypervisor = xen_module(self.host, syms)
        domains = [each.domain for each in self.subjects if isinstance(each, DomainSubject)]
        plan = make_plan(self.host, domains, events, duration, addresses=True)
        return Session(EventSource(self.host, plan, hypervisor), self.subjects)


@contextmanager
def attach(
    target: TargetOptions,
    interrupts: Interrupts,
    *,
    idle: bool = False,
    every_thread: bool = False,
    rival: bool = False,
    paced: bool = False,
    preserved_too: bool = False,
) -> Iterator[Attached]:
    """`idle` walks a process's sleeping threads too, and `every_thread` a domain's as well.

    `rival` and `paced` are for a `Simulation`.
    On leaving the block, a command that we launched is waited for, and we exit as it did.
    """
    images = ImageOptions(target.elf, target.debug_dirs, target.symbol_files, target.sysroot)
    if target.is_process:
        yield from _attach_process(target, images, interrupts, idle, every_thread)
        return
    simulation = Simulation(target.seed, target.elf, rival, paced) if target.simulate else None
    with closing(open_host(simulation)) as host:
        say_outcomes(recover(host))
        # Before any wait, so that a bad file is refused at once and a boot is not missed.
        images.load()
        domains = [
            _domain(host.xen, name, target.wait, interrupts, preserved_too)
            for name in _names(target)
        ]
        distinct = {domain.id: domain for domain in domains}.values()
        subjects = [DomainSubject(host, domain, images, every_thread) for domain in distinct]
        if target.wait:
            _say_missed_time(host.xen, distinct)
        yield Attached(subjects, host)


def _attach_process(
    target: TargetOptions,
    images: ImageOptions,
    interrupts: Interrupts,
    idle: bool,
    every_thread: bool,
) -> Iterator[Attached]:
    from agent.targets.process.subject import open_process

    with open_process(target.pid, target.command, images, idle, every_thread) as subject:
        if target.command:
            interrupts.forward = subject.forward_signal
        if interrupts():
            raise click.Abort
        try:
            yield Attached([subject])
        except AgentError as error:
            if subject.command_runs():
                warn(f"sampling has ended, and the command runs on: {error}")
            raise
        if subject.command_runs():
            say(f"Sampling has ended. Waiting for '{subject.process.name}' to exit.")
    if status := subject.exit_status:
        interrupts.ends_by_sigint = status == -signal.SIGINT
        raise click.exceptions.Exit(status if status > 0 else _KILLED_BY_SIGNAL - status)


def _names(target: TargetOptions) -> Sequence[str]:
    if target.domains:
        return target.domains
    import sim

    return [sim.DEFAULT_DOMAIN]


def _domain(xen: Xen, name: str, wait: bool, interrupts: Interrupts, preserved_too: bool) -> Domain:
    if not wait:
        return find_domain(xen, name, preserved_too)
    say(f"Waiting for '{name}' to appear.")
    domain = wait_for_domain(xen, name, interrupts)
    if domain is None:
        raise click.Abort
    return domain


def _say_missed_time(xen: Xen, domains: Iterable[Domain]) -> None:
    for domain in domains:
        if (now := get_domain(xen, domain.id)) and now.cpu_time:
            say(
                f"'{domain.name}' used {length_of_time(now.cpu_time)} of CPU time before sampling "
                "began. For all of a boot, use `xl create -p` and then `xl unpause`."
            )
