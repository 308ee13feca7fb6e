"""Gets a domain ready to be sampled."""

import errno
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from agent.base.errors import AgentError
from agent.base.units import MILLISECOND, SECOND
from agent.recording.death import DEATH, Death
from agent.recording.facts import Batch, Header
from agent.recording.memory import MEMORY
from agent.recording.modules import Module
from agent.recording.sink import Sink
from agent.sampling.subject import new_header
from agent.sampling.target import Target
from agent.targets.image_options import ImageOptions
from agent.targets.xen.boot_watch import BootWatch
from agent.targets.xen.counters.states import StateTimes
from agent.targets.xen.death import find_death
from agent.targets.xen.host import Host
from agent.targets.xen.hypervisor import wake_up_module
from agent.targets.xen.images import choose_image
from agent.targets.xen.kernel import Kernel, linux_kernel
from agent.targets.xen.memory_watch import DomainMemoryWatch
from agent.targets.xen.snapshot import DomainSource
from agent.targets.xen.target import DomainTarget
from agent.targets.xen.vcpus import read_contexts
from hypercall.domains import Domain, NoSuchDomainError, find_domain, get_domain
from hypercall.errors import XenError
from hypercall.guest_memory import open_memory
from hypercall.xen import HypercallError, Xen
from symbolize.errors import ImageError

_POLL = 5 * MILLISECOND
_EFER_LONG_MODE_ACTIVE = 1 << 10
# An HVM or PVH guest starts in 32-bit mode, and a 64-bit one leaves it well within this time.
_BOOT_GRACE = SECOND
_BOOTED = "The guest then started Linux, which needs no file: later samples have stacks and names."


class DomainSubject:
    """A 64-bit guest, with the image that it is running."""

    def __init__(
        self, host: Host, domain: Domain, options: ImageOptions, every_vcpu: bool = False
    ) -> None:
        self._host = host
        self.domain = domain
        self._every_vcpu = every_vcpu
        self._states: StateTimes | None = None
        require_64_bits(host.xen, domain)
        self._options = options
        self._modules_told = 0
        self._boot_watch = BootWatch()
        self._later_notes: list[str] = []
        if kernel := self._find_linux():
            self.image, self.notes = None, kernel.linux.notes if kernel.linux else ()
        else:
            self.image, self.notes = choose_image(host.xen, domain, options)
        self.kernel = kernel or Kernel(self.image, domain.name, domain.hvm, options)
        watched = not (kernel or every_vcpu)
        self._memory = DomainMemoryWatch(host.xen, domain, self.kernel) if watched else None

    @property
    def module(self) -> Module:
        return self.kernel.module

    def _find_linux(self) -> Kernel | None:
        xen, domain = self._host.xen, self.domain
        guest, read_context = open_memory(xen, domain), partial(xen.vcpu_context, domain.id, 0)
        return linux_kernel(guest, domain.hvm, read_context, domain.name, self._options)

    def renew(self) -> bool:
        if not self._boot_watch.is_due(self._host.runner.clock.now()):
            return False
        # Anything may fail on a domain that is going away.
        with suppress(XenError):
            if self.kernel.linux and self.kernel.linux.still_runs():
                self._boot_watch = BootWatch()
                return False
            if (kernel := self._find_linux()) and kernel.linux:
                self.kernel, self.image, self._memory = kernel, None, None
                self._modules_told, self._boot_watch = 0, BootWatch()
                self.notes = kernel.linux.notes
                self._later_notes = [_BOOTED, *self.notes]
                return True
        return False

    def header(self, frequency: int) -> Header:
        return new_header(
            name=self.domain.name,
            kind="domain",
            id=self.domain.id,
            frequency=frequency,
            uuid=self.domain.uuid,
            vcpus=self.domain.vcpus,
            host_cpus=self._host.xen.physinfo().nr_cpus,
            xen_version=self._host.xen.full_version(),
            simulated=self._host.simulated,
            notes=self.notes,
        )

    def open_target(self) -> Target:
        if linux := self.kernel.linux:
            if self._every_vcpu:
                # A single tick cannot wait for the files that it finds.
                linux.threads(partial(read_contexts, self._host.xen, self.domain))
            target = linux.open_target(self._host, self.domain, self._every_vcpu)
        else:
            loaded, halts = [self.kernel.loaded], self.kernel.idle_addresses
            target = DomainTarget(self._host, self.domain, loaded, halts, self._every_vcpu)
        self._states = target.states
        return target

    def open_source(self) -> DomainSource:
        return DomainSource(self._host, self.domain, self.kernel, self.header(0))

    def add_modules(self, sink: Sink) -> None:
        self._modules_told = 0
        self._add_new_modules(sink)
        sink.add_module(wake_up_module())

    def _add_new_modules(self, sink: Sink) -> None:
        for module in self.kernel.modules[self._modules_told :]:
            sink.add_module(module)
            self._modules_told += 1

    def deliver(self, sink: Sink, batch: Batch, origin: int, ending: str | None) -> None:
        self._boot_watch.observe(batch.samples, self.kernel.linux is not None)
        while self._later_notes:
            sink.add_facts("note", self._later_notes.pop(0))
        if linux := self.kernel.linux:
            batch = batch._replace(samples=linux.finish(batch.samples))
            self._add_new_modules(sink)
            for note in sorted(linux.files.notes):
                sink.add_facts("note", note)
        if ending:
            sink.add_facts(DEATH, self._find_death(ending))
        elif self._memory and (reading := self._memory.reading(batch.tally.cpu_time > 0)):
            sink.add_facts(MEMORY, reading)
        if self._states and batch.tally.duration:
            batch.tally.states = self._states.take()
        sink.add(batch)

    def _find_death(self, ending: str) -> Death:
        """Unless it is told to preserve the domain, the toolstack destroys it as we look."""
        xen, death = self._host.xen, None
        with suppress(XenError, ImageError):
            if domain := _preserved(xen, self.domain):
                with closing(
                    DomainSource(self._host, domain, self.kernel, self.header(0))
                ) as source:
                    found = find_death(source.glance())
                death = found if _preserved(xen, self.domain) else None
        return death or Death(ending)


def is_built(xen: Xen, domain: Domain) -> bool:
    """A domain appears some time before it has its memory, its vCPUs and its configuration."""
    return domain.cpu_time > 0 or xen.transport.domain_config(domain.id, domain.uuid) is not None


def wait_for_domain(xen: Xen, wanted: str, stopping: Callable[[], bool]) -> Domain | None:
    """None if told to stop first."""
    while not stopping():
        try:
            domain = find_domain(xen, wanted)
            # It may have been built since we looked, and have gained its vCPUs only then.
            if is_built(xen, domain):
                return find_domain(xen, wanted)
        except NoSuchDomainError:
            pass
        xen.transport.sleep_until(xen.transport.now() + _POLL)
    return None


def require_64_bits(xen: Xen, domain: Domain) -> None:
    try:
        fits = _reaches_long_mode(xen, domain) if domain.hvm else xen.address_size(domain.id) == 64
    except HypercallError as error:
        if error.errno not in (errno.ENODATA, errno.ENOENT, errno.EINVAL):
            raise
        if domain.preserved:
            # It ended by taking its last vCPU offline, so there are no registers to ask.
            return
        raise AgentError(f"'{domain.name}' is still being built. Try --wait") from error
    if not fits:
        raise AgentError(
            f"'{domain.name}' is a 32-bit guest, and only x86-64 guests can be profiled. "
            "If it is still in its firmware, try again once it has booted"
        )


def _preserved(xen: Xen, domain: Domain) -> Domain | None:
    now = get_domain(xen, domain.id)
    return now if now and now.uuid == domain.uuid and now.preserved else None


def _reaches_long_mode(xen: Xen, domain: Domain) -> bool:
    """A guest that is paused before it has ever run gets the benefit of the doubt."""
    deadline = xen.transport.now() + _BOOT_GRACE
    while not xen.hvm_cpu(domain.id, 0).msr_efer & _EFER_LONG_MODE_ACTIVE:
        now = get_domain(xen, domain.id)
        if now and now.paused and now.cpu_time == 0:
            break
        if xen.transport.now() > deadline:
            return False
        xen.transport.sleep_until(xen.transport.now() + _POLL)
    return True
