# cython: language_level=3, boundscheck=False, wraparound=False
"""Lets the sampler pause and read a Xen domain."""

from array import array
from collections.abc import Collection
from typing import TYPE_CHECKING

import cython
from cython.cimports.libc.string import memmove
from cython.cimports.symbolize.sorted_words import last_up_to

from agent.sampling.records import RecordKind
from agent.sampling.target import Target
from agent.targets.xen.choice import Choice
from agent.targets.xen.counters.states import StateTimes
from agent.targets.xen.host import Host
from agent.targets.xen.hypervisor import WAKE_UP_ADDRESS
from hypercall.domains import Domain, describe_end
from hypercall.guest_memory import GuestMemory, open_memory
from hypercall.layouts import DomainFlag, SchedulerId
from hypercall.pause import DomainPauser
from symbolize.address_space import AddressSpace, LoadedModule
from symbolize.unwind.memory import Memory
from symbolize.unwind.walker import MAX_DEPTH

if TYPE_CHECKING:
    from cython.cimports.agent.sampling.target import ThreadStatus
    from cython.cimports.hypercall.pause import VcpuState, control_register, read_registers

CLAIM_KIND = "pause"

_ON_CPU = cython.declare(cython.int, RecordKind.ON_CPU)
_IDLE = cython.declare(cython.int, RecordKind.IDLE)
_PAUSED = cython.declare(cython.uint, DomainFlag.PAUSED)
_MAX_DEPTH = cython.declare(cython.int, MAX_DEPTH)
_WAKE_UP = cython.declare(cython.ulonglong, WAKE_UP_ADDRESS)
_RIP = cython.declare(cython.int, 16)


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
        self.callbacks = space.callback_reader()
        boosts = host.xen.is_scheduled_by(domain.id, SchedulerId.CREDIT)
        details = {"domain": domain.id, "uuid": domain.uuid}
        self._claim = host.runner.claims.create(CLAIM_KIND, details)
        self._pauser = DomainPauser(host.xen, domain, self._claim.address)
        self._choice = Choice(domain.vcpus, boosts)
        self.states = StateTimes(domain.vcpus)
        # The first stands for no halt.
        self._halts = array("Q", [0, *sorted(idle_addresses)])
        self._every_vcpu = every_vcpu
        self._context_requests = array("i", [0] * domain.vcpus)
        self._guest.refresh(self.clock.now())
        self.reserve(domain.vcpus)
        for index in range(domain.vcpus):
            self.statuses[index].thread = index
            self.statuses[index].cpu_time = 0

    def poll(self) -> cython.int:
        return self._poll(True)

    def look(self) -> cython.int:
        return self._poll(False)

    def _poll(self, is_tick: cython.bint) -> cython.int:
        index: cython.int
        if not self._pauser.poll():
            return -1
        if self._guest.is_full():
            self.detach()
        now: cython.longlong = self.clock.now()
        for index in range(self._pauser.vcpus):
            vcpu: VcpuState = self._pauser.vcpu(index)
            vcpu.online = vcpu.online and not self._pauser.flags & _PAUSED
            self._choice.observe(index, now, vcpu, is_tick)
            if is_tick:
                self.states.observe(index, now, vcpu)
        if is_tick:
            self.sharing = self._choice.grant(self.period, self.may_cost)
        for index in range(self._pauser.vcpus):
            vcpu = self._pauser.vcpu(index)
            status: cython.pointer[ThreadStatus] = self.statuses + index
            status.cpu_time = max(status.cpu_time, vcpu.cpu_time)
            self._choice.choose(index, vcpu, status)
            if self._every_vcpu:
                status.wanted = vcpu.online and is_tick
        self.look_at = self._choice.next_look()
        return self._pauser.vcpus

    def pause(self) -> cython.bint:
        index: cython.int
        for index in range(self._pauser.vcpus):
            if self.statuses[index].wanted:
                self._context_requests[index] = self._pauser.request_context(index)
        self._guest.renew_budget()
        return self._pauser.pause()

    def registers(self, index: cython.int, registers: cython.p_ulonglong) -> cython.bint:
        context: cython.p_const_uchar = self._pauser.context(index, self._context_requests[index])
        if context == cython.NULL:
            return False
        read_registers(context, registers)
        self._guest.use_page_tables(
            control_register(context, 0), control_register(context, 3), control_register(context, 4)
        )
        vcpu: VcpuState = self._pauser.vcpu(index)
        status: cython.pointer[ThreadStatus] = self.statuses + index
        at_halt: cython.bint = self._pauser.all_blocked() or self._is_halt(registers[_RIP])
        if self._every_vcpu:
            status.state = _IDLE if at_halt or vcpu.blocked else _ON_CPU
            return True
        at_call: cython.bint = not vcpu.running and self._follows_hypercall(registers[_RIP])
        if not self._choice.is_sample(index, vcpu, at_halt, at_call):
            if vcpu.blocked and not vcpu.running:
                status.state = _IDLE
            return False
        status.state = _ON_CPU
        # It had a CPU but stands at its halt, so Xen was putting it to sleep or waking it.
        self._in_xen = at_halt
        return True

    def walk(
        self, index: cython.int, frames: cython.p_ulonglong, end: cython.p_uchar
    ) -> cython.int:
        self._in_xen = False
        depth: cython.int = Target.walk(self, index, frames, end)
        if self._in_xen and depth < _MAX_DEPTH:
            memmove(frames + 1, frames, 8 * depth)
            frames[0] = _WAKE_UP
            return depth + 1
        return depth

    def resume(self) -> cython.bint:
        index: cython.int
        released: cython.bint = self._pauser.release()
        for index in range(self._pauser.vcpus):
            if self._pauser.vcpu(index).running:
                self._choice.of(index).note_release(self.clock.now(), self._pauser.vcpu(index))
        self.look_at = self._choice.next_look()
        return released

    def _is_halt(self, address: cython.ulonglong) -> cython.bint:
        count: cython.size_t = len(self._halts)
        index: cython.size_t = last_up_to(cython.address(self._halts[0]), count, address)
        return index and self._halts[index] == address

    def _follows_hypercall(self, address: cython.ulonglong) -> cython.bint:
        """`vmcall`, `vmmcall`, or the `syscall` of a PV guest."""
        back: cython.int
        code: cython.uint = 0
        for back in range(3, 0, -1):
            page: cython.p_const_uchar = self._guest.page(address - back)
            code = code << 8 | (page[(address - back) & 4095] if page != cython.NULL else 0)
        return code in (0x0F01C1, 0x0F01D9) or code & 0xFFFF == 0x0F05

    def ending(self) -> str:
        return describe_end(self._pauser.flags)

    def descriptors(self) -> Collection[int]:
        return [self._claim.descriptor]

    def maintain(self) -> None:
        self._guest.refresh(self.clock.now())

    def detach(self) -> None:
        self._guest.unmap()

    def end(self) -> None:
        # An error may have cut a tick short, and the guardian may be dead.
        self._pauser.release_if_held()
        self.detach()

    def rescue(self) -> None:
        self._pauser.release_if_held()

    def close(self) -> None:
        self._pauser.close()
        self._claim.drop()
