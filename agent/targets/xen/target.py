# cython: language_level=3, boundscheck=False, wraparound=False
"""Lets the sampler pause and read a Xen domain."""

from array import array
from collections.abc import Collection
from typing import TYPE_CHECKING

import cython

from agent.base.units import SECOND
from agent.sampling.records import RecordKind
from agent.sampling.target import Target
from agent.targets.xen.host import Host
from hypercall.domains import Domain, describe_end
from hypercall.guest_memory import GuestMemory, open_memory
from hypercall.layouts import DomainFlag
from hypercall.pause import DomainPauser
from symbolize.address_space import AddressSpace, LoadedModule
from symbolize.unwind.memory import Memory

if TYPE_CHECKING:
    from cython.cimports.agent.sampling.target import ThreadStatus
    from cython.cimports.hypercall.pause import VcpuState, control_register, read_registers

CLAIM_KIND = "pause"

_ON_CPU = cython.declare(cython.int, RecordKind.ON_CPU)
_WAITING = cython.declare(cython.int, RecordKind.WAITING)
_IDLE = cython.declare(cython.int, RecordKind.IDLE)
# A frame that the guest has ballooned out stays readable but stale, so no mapping lives long.
_MAPPINGS_LAST = 10 * SECOND
_PAUSED = cython.declare(cython.uint, DomainFlag.PAUSED)
# Sampling cannot cost a vCPU more than the share of time that it waits for a CPU. Contention
# begins and ends at different shares, since a lower rate lowers the share too.
_CONTENDED_ABOVE = cython.declare(cython.double, 0.2)
_CALM_BELOW = cython.declare(cython.double, 0.1)
_WEIGHT_OF_A_POLL = cython.declare(cython.double, 1 / 128)


class _DomainMemory(Memory):
    def __init__(self, guest: GuestMemory) -> None:
        self._guest = guest

    def page(self, address: cython.ulonglong) -> cython.p_const_uchar:
        return self._guest.page(address)


class DomainTarget(Target):
    """With `every_vcpu`, even a blocked or waiting vCPU is paused and walked."""

    def __init__(
        self,
        host: Host,
        domain: Domain,
        modules: Collection[LoadedModule],
        idle_addresses: Collection[int] = (),
        every_vcpu: bool = False,
    ) -> None:
        self._guest = open_memory(host.xen, domain)
        space = AddressSpace(_DomainMemory(self._guest), modules)
        super().__init__(host.runner.clock, space.memory, space.walker)
        details = {"domain": domain.id, "uuid": domain.uuid}
        self._claim = host.runner.claims.create(CLAIM_KIND, details)
        self._pauser = DomainPauser(host.xen, domain, self._claim.address)
        self._idle_addresses = idle_addresses
        self._every_vcpu = every_vcpu
        self._context_requests = array("i", [0] * domain.vcpus)
        self._waiting = array("d", [0] * domain.vcpus)
        self._unmapped_at = self.clock.now()
        self.reserve(domain.vcpus)
        for index in range(domain.vcpus):
            self.statuses[index].thread = index
            self.statuses[index].cpu_time = 0

    def poll(self) -> cython.int:
        index: cython.int
        if not self._pauser.poll():
            return -1
        if self._guest.is_full():
            self.detach()
        for index in range(self._pauser.vcpus):
            vcpu: VcpuState = self._pauser.vcpu(index)
            status: cython.pointer[ThreadStatus] = self.statuses + index
            # On a CPU that it shares with us a vCPU is never running, but its time moves on.
            ran: cython.bint = vcpu.running or vcpu.cpu_time > status.cpu_time or self._every_vcpu
            if not vcpu.online:
                status.state = _WAITING
            else:
                status.state = _IDLE if vcpu.blocked else _ON_CPU if ran else _WAITING
            status.cpu_time = max(status.cpu_time, vcpu.cpu_time)
            status.wanted = status.state == _ON_CPU or (self._every_vcpu and vcpu.online)
        if not self._pauser.flags & _PAUSED:
            self._watch_contention()
        return self._pauser.vcpus

    def _watch_contention(self) -> None:
        index: cython.int
        worst: cython.double = 0
        for index in range(self._pauser.vcpus):
            vcpu: VcpuState = self._pauser.vcpu(index)
            waits: cython.double = vcpu.online and not (vcpu.blocked or vcpu.running)
            self._waiting[index] += (waits - self._waiting[index]) * _WEIGHT_OF_A_POLL
            worst = max(worst, self._waiting[index])
        self.contended = worst > (_CALM_BELOW if self.contended else _CONTENDED_ABOVE)

    def pause(self) -> cython.bint:
        index: cython.int
        for index in range(self._pauser.vcpus):
            if self.statuses[index].wanted:
                self._context_requests[index] = self._pauser.request_context(index)
        self._guest.renew_budget()
        return self._pauser.pause()

    def registers(self, index: cython.int, registers: cython.p_ulonglong) -> cython.bint:
        if self._pauser.all_blocked() and not self._every_vcpu:
            self.statuses[index].state = _IDLE
            return False
        context: cython.p_const_uchar = self._pauser.context(index, self._context_requests[index])
        if context == cython.NULL:
            return False
        read_registers(context, registers)
        self._guest.use_page_tables(
            control_register(context, 0), control_register(context, 3), control_register(context, 4)
        )
        return True

    def resume(self) -> cython.bint:
        return self._pauser.release()

    def ending(self) -> str:
        return describe_end(self._pauser.flags)

    def idle_addresses(self) -> Collection[int]:
        return self._idle_addresses

    def descriptors(self) -> Collection[int]:
        return [self._claim.descriptor]

    def maintain(self) -> None:
        if self.clock.now() - self._unmapped_at > _MAPPINGS_LAST:
            self.detach()

    def detach(self) -> None:
        self._guest.unmap()
        self._unmapped_at = self.clock.now()

    def end(self) -> None:
        # An error may have cut a tick short, and the guardian may be dead.
        self._pauser.release_if_held()
        self.detach()

    def rescue(self) -> None:
        self._pauser.release_if_held()

    def close(self) -> None:
        self._pauser.close()
        self._claim.drop()
