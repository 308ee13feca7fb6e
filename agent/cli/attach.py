"""Turns a selection into subjects that are ready to be sampled."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from agent.base.errors import AgentError
from agent.cli.interrupts import Interrupts
from agent.cli.messages import say, warn
from agent.cli.params import split_lists
from agent.cli.selection import Selection
from agent.profile.figures import length_of_time
from agent.recovery import recover
from agent.sampling.samplers import GuardedSamplers
from agent.sampling.source import Source, Subject, TimerSource
from agent.targets.image_options import ImageOptions
from agent.targets.xen.host import Simulation, open_xen, samplers_for
from agent.targets.xen.subject import DomainSubject, wait_for_domain
from hypercall.domains import Domain, find_domain, get_domain
from hypercall.xen import Xen


@dataclass
class Attached:
    subjects: Sequence[Subject]
    xen: Xen | None = None
    seed: int = 0

    def timer(self, frequency: int, duration: int | None, live: bool = False) -> Source:
        """A simulation with a duration runs as fast as it can, unless it is shown `live`."""
        paced = live or duration is None
        samplers = samplers_for(self.xen, self.seed, paced) if self.xen else GuardedSamplers()
        return TimerSource(samplers, self.subjects, frequency, duration)

    def events(
        self, events: Sequence[str], period: int | None, duration: int | None, syms: Path | None
    ) -> Source:
        from agent.targets.xen.counters.sources import open_event_source

        domains = [subject for subject in self.subjects if isinstance(subject, DomainSubject)]
        names = split_lists(events)
        assert self.xen
        return open_event_source(self.xen, domains, names, period, duration, syms, not duration)


@contextmanager
def attach(
    selection: Selection,
    interrupts: Interrupts,
    *,
    idle: bool = False,
    every_thread: bool = False,
    rival: bool = False,
) -> Iterator[Attached]:
    """`idle` walks a process's sleeping threads too, and `every_thread` a domain's as well.

    On leaving the block, a command that we launched is waited for, and we exit as it did.
    """
    images = ImageOptions(selection.elf, selection.debug_dirs, selection.symbol_files)
    if selection.is_process:
        yield from _attach_process(selection, images, interrupts, idle or every_thread)
        return
    simulation = Simulation(selection.seed, selection.elf, rival) if selection.simulate else None
    xen = open_xen(simulation)
    with closing(xen.transport):
        if not simulation:
            for outcome in recover(xen):
                (say if outcome.settled else warn)(outcome.message)
        # Before any wait, so that a bad file is refused at once and a boot is not missed.
        images.load()
        domains = [_domain(xen, name, selection.wait, interrupts) for name in _names(selection)]
        distinct = {domain.id: domain for domain in domains}.values()
        subjects = [DomainSubject(xen, domain, images, every_thread) for domain in distinct]
        if selection.wait:
            _own_up_to_lateness(xen, distinct)
        yield Attached(subjects, xen, selection.seed)


def _attach_process(
    selection: Selection, images: ImageOptions, interrupts: Interrupts, idle: bool
) -> Iterator[Attached]:
    from agent.targets.process.subject import open_process

    with open_process(selection.pid, selection.command, images, idle) as process:
        if selection.command:
            interrupts.forward = process.forward_signal
        if interrupts():
            raise click.Abort
        try:
            yield Attached([process])
        except AgentError as error:
            if selection.command:
                warn(f"sampling has ended, and the command runs on: {error}")
            raise
    if process.exit_status:
        raise click.exceptions.Exit(process.exit_status)


def _names(selection: Selection) -> Sequence[str]:
    if selection.domains:
        return selection.domains
    import sim

    return [sim.DEFAULT_DOMAIN]


def _domain(xen: Xen, name: str, wait: bool, interrupts: Interrupts) -> Domain:
    if not wait:
        return find_domain(xen, name)
    say(f"Waiting for '{name}' to appear.")
    domain = wait_for_domain(xen, name, interrupts)
    if domain is None:
        raise click.Abort
    return domain


def _own_up_to_lateness(xen: Xen, domains: Iterable[Domain]) -> None:
    for domain in domains:
        if (now := get_domain(xen, domain.id)) and now.cpu_time:
            say(
                f"'{domain.name}' used {length_of_time(now.cpu_time)} of CPU time before sampling "
                "began. For all of a boot, use `xl create -p` and then `xl unpause`."
            )
