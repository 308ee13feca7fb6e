"""What Xen and `xl` do to a domain, from its creation to its destruction."""

import errno
import itertools
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any
from uuid import UUID

from hypercall.layouts import DOMID_SELF
from sim.credit import Policy
from sim.domain import GuestConfig, SimulatedDomain, Vcpu
from sim.errors import Refusal, SimulationError
from sim.machine.image import cannot_run
from sim.machine.machine import Machine
from sim.machine.requests import Request, Shutdown, Sleep, SlowHypercall, StartVcpu
from sim.scheduler import DOM0_CPU, Scheduler
from sim.xenstore import Xenstore

STAND_IN = Path(__file__).parent / "guest" / "mirage-web.xen"
_STAND_IN_SETTINGS = {"speed": 2.0, "head_start": 50_000}

BUILD_TIME = 10_000_000
"""From a domain's appearance, paused, until its configuration is saved and it runs."""
CLEAN_UP_TIME = 50_000_000
"""From a domain's shutdown until `xl` destroys it."""
_MAX_PAUSE_COUNT = 255
_MAX_VCPUS = 32


class Toolstack:
    """Each method acts at the present virtual time; `at` schedules one for later."""

    def __init__(self, cpus: int, policy: Policy, random: Random) -> None:
        self.scheduler = Scheduler(cpus, policy, random, self._handle_request)
        self.at = self.scheduler.at
        self.store = Xenstore()
        self.domains = {0: self.scheduler.dom0}
        self.next_id = 1
        """Set it back to make an id be used again."""
        self._guest_cpus = frozenset(range(cpus)) - {DOM0_CPU}
        self._random = random
        self.store.introduce(self.scheduler.dom0)

    def create(
        self, name: str, elf: Path | None = None, *, built: bool = True, **settings: Any
    ) -> SimulatedDomain:
        """Start a guest, by default the stand-in. `settings` are the fields of `GuestConfig`.

        Unless it is `built`, it first stays paused and without a configuration for a while.
        """
        settings = settings if elf else {**_STAND_IN_SETTINGS, **settings}
        config = GuestConfig(name, (elf or STAND_IN).absolute(), **settings)
        uuid = str(UUID(int=self._random.getrandbits(128), version=4))
        return self._create(config, uuid, built)

    def pause(self, domain: SimulatedDomain) -> None:
        if domain.pause_count == _MAX_PAUSE_COUNT:
            raise Refusal(errno.EOVERFLOW)
        domain.pause_count += 1
        domain.pauses += 1
        self._update(domain)

    def unpause(self, domain: SimulatedDomain) -> None:
        if domain.pause_count == 0:
            raise Refusal(errno.EINVAL)
        domain.pause_count -= 1
        self._update(domain)

    def pin(self, vcpu: Vcpu, cpus: set[int]) -> None:
        vcpu.affinity = self._checked_cpus(frozenset(cpus))
        if vcpu.cpu not in cpus:
            self.scheduler.interrupt(vcpu)
        self.scheduler.update(vcpu)

    def shut_down(self, domain: SimulatedDomain, reason: str = "poweroff") -> None:
        """End a guest as if it had asked to. `reboot` brings it back under a new id."""
        if domain.shutdown is None and not domain.dying:
            domain.shutdown = reason
            self._update(domain)
            self.store.fire("@releaseDomain")
            if not (domain.config and domain.config.preserve):
                self.at(self.scheduler.now + CLEAN_UP_TIME, lambda: self._clean_up(domain))

    def crash(self, domain: SimulatedDomain) -> None:
        self.shut_down(domain, "crash")

    def reboot(self, domain: SimulatedDomain) -> None:
        """The new domain loads the ELF afresh, so the file may be replaced first."""
        self.shut_down(domain, "reboot")

    def destroy(self, domain: SimulatedDomain) -> None:
        if not domain.dying:
            domain.dying = True
            domain.pause_count += 1  # libxl pauses a domain before it destroys it
            self._update(domain)
            self.store.remove(domain)
            self.store.fire("@releaseDomain")
            self.reap(domain)

    def reap(self, domain: SimulatedDomain) -> None:
        """Forget a dying domain if nothing refers to it any more."""
        mapped = domain.machine is not None and domain.machine.ram.mappings
        if domain.dying and domain.machine and not mapped and not domain.references:
            domain.machine = None
            del self.domains[domain.id]

    def _create(self, config: GuestConfig, uuid: str, built: bool) -> SimulatedDomain:
        affinity = self._checked_cpus(config.cpus or self._guest_cpus)
        machine = Machine(config.elf, config.memory_mib, config.vcpus or _MAX_VCPUS)
        online, request = _run_head_start(machine, config.head_start)
        machine.vcpus = config.vcpus or max(machine.processors) + 1
        domain = SimulatedDomain(self._free_id(), config.name, uuid, config, machine, pause_count=1)
        for number in range(machine.vcpus):
            cpu = self._random.choice(sorted(affinity))
            vcpu = Vcpu(domain, number, cpu, affinity, number in online, since=self.scheduler.now)
            domain.vcpus.append(vcpu)
        domain.vcpus[0].request = request
        self.domains[domain.id] = domain
        self.store.introduce(domain)
        if built:
            self._finish_building(domain)
        else:
            self.at(self.scheduler.now + BUILD_TIME, lambda: self._finish_building(domain))
        return domain

    def _checked_cpus(self, cpus: frozenset[int]) -> frozenset[int]:
        if not cpus or not cpus <= self._guest_cpus:
            raise SimulationError(f"guests may use only the CPUs {sorted(self._guest_cpus)}")
        return cpus

    def _free_id(self) -> int:
        order = itertools.chain(range(self.next_id, DOMID_SELF), range(1, self.next_id))
        chosen = next(number for number in order if number not in self.domains)
        self.next_id = chosen + 1
        return chosen

    def _finish_building(self, domain: SimulatedDomain) -> None:
        if not domain.dying:
            self.store.save_config(domain)
            domain.pause_count = max(domain.pause_count - 1, 0)
            self._update(domain)

    def _clean_up(self, domain: SimulatedDomain) -> None:
        restart = domain.shutdown == "reboot" and not domain.dying
        self.destroy(domain)
        if restart and domain.config:
            config = replace(domain.config, vcpus=len(domain.vcpus), head_start=0)
            self._create(config, domain.uuid, built=False)

    def _update(self, domain: SimulatedDomain) -> None:
        for vcpu in domain.vcpus:
            self.scheduler.update(vcpu)

    def _handle_request(self, vcpu: Vcpu, request: Request) -> None:
        if isinstance(request, Sleep):
            self._set_blocked(vcpu, True)
            if request.nanoseconds is not None:
                wake_time = self.scheduler.now + request.nanoseconds
                self.at(wake_time, lambda: self._set_blocked(vcpu, False))
        elif isinstance(request, StartVcpu):
            vcpu.domain.vcpus[request.number].online = True
            self._update(vcpu.domain)
        elif isinstance(request, Shutdown):
            vcpu.domain.fault = request.fault
            self.shut_down(vcpu.domain, request.reason)

    def _set_blocked(self, vcpu: Vcpu, blocked: bool) -> None:
        vcpu.blocked = blocked
        vcpu.emulated = vcpu.cpu_time(self.scheduler.now)
        if not blocked and vcpu.domain.config:
            vcpu.emulated += vcpu.domain.config.wake_time
        self.scheduler.update(vcpu)


def _run_head_start(machine: Machine, instructions: int) -> tuple[set[int], Request | None]:
    """Run vCPU 0 outside time. Returns the vCPUs now online, and the request that cut it short."""
    online = {0}
    while instructions > 0:
        done, request = machine.run(instructions)
        instructions -= done
        if isinstance(request, Shutdown) and request.fault:
            raise cannot_run(machine.image.path, request.fault)
        if isinstance(request, StartVcpu):
            online.add(request.number)
        elif not isinstance(request, SlowHypercall):
            return online, request
    return online, None
