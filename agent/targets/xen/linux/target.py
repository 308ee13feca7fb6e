# cython: language_level=3
# mypy: disable-error-code="attr-defined, has-type"
"""Lets the sampler read a domain that runs Linux."""

from collections.abc import Collection
from typing import Any

import cython
from cython.cimports.agent.targets.xen.linux.target import REMEMBERED, Translation
from cython.cimports.hypercall.pause import control_register, read_registers
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.libc.string import memset
from cython.cimports.symbolize.unwind.memory import copy_out
from cython.cimports.symbolize.x86_64.registers import RIP, RSI, RSP

from agent.targets.xen.host import Host
from agent.targets.xen.linux.reader import ISOLATED
from agent.targets.xen.linux.tables import TableFeed
from agent.targets.xen.target import DomainTarget
from hypercall.domains import Domain
from hypercall.guest_memory import GuestMemory
from hypercall.layouts import VCPU_CONTEXT
from symbolize.linux.addresses import KERNEL
from symbolize.linux.walker import SystemWalker
from symbolize.unwind.end import End
from symbolize.unwind.memory import Memory
from symbolize.unwind.walker import MAX_DEPTH

_ISOLATED = cython.declare(uint64_t, ISOLATED)
_KERNEL = cython.declare(uint64_t, KERNEL)
_MAX_DEPTH = cython.declare(cython.int, MAX_DEPTH)
_GS_BASES = cython.declare(cython.int, VCPU_CONTEXT.offset("gs_base_kernel"))
_RDI = cython.declare(cython.int, 5)
_SCHEDOP_BLOCK = cython.declare(uint64_t, 1)
# As the two bytes before rip.
_STI_HLT = cython.declare(cython.int, 0xF4FB)
_SYSCALL = cython.declare(cython.int, 0x050F)


class VcpuWalker(Memory):
    """It is also the memory that a walk reads, which goes back to the same few pages."""

    def __init__(self, guest: GuestMemory, hvm: bool, system: SystemWalker) -> None:
        self.guest = guest
        self.hvm = hvm
        self.system = system

    def page(self, address: cython.ulonglong) -> cython.p_const_uchar:
        known: cython.pointer[Translation] = self.translations + (address >> 12) % REMEMBERED
        if not known.page or known.number != address >> 12:
            known[0] = Translation(address >> 12, self.guest.page(address))
        return known.page

    def walk(self, context: Any) -> tuple[bytes, End, bool]:
        """For a parsed `VCPU_CONTEXT`: the stack, why it ends, and whether the vCPU has halted."""
        packed: bytes = VCPU_CONTEXT.build(**{name: context[name] for name in VCPU_CONTEXT.fields})
        registers = cython.declare(cython.ulonglong[17])
        frames = cython.declare(cython.ulonglong[4096])
        read_registers(packed, registers)
        if self.guest.is_full():
            self.guest.unmap()
        self.guest.renew_budget()
        self.enter(packed, registers[RSP])
        depth: cython.int = self.walk_into(packed, registers, frames)
        stack: bytes = cython.cast(cython.p_char, frames)[: 8 * depth]
        return stack, End(self.system.end), self.is_halt(registers)

    def enter(self, context: cython.p_const_uchar, sp: uint64_t) -> cython.void:
        """Finds this vCPU's task, and the page tables that show all of it."""
        self.cr3 = control_register(context, 3)
        self._use_tables(context)
        memset(self.translations, 0, cython.sizeof(self.translations))
        if self.hvm and self.cr3 & _ISOLATED and not self.system.sees_kernel(self):
            self.cr3 -= _ISOLATED
            self._use_tables(context)
        bases = cython.cast(cython.p_const_ulonglong, context + _GS_BASES)
        tables: uint64_t = self.system.find_task(self, bases[0], bases[1], sp)
        self.has_own_tables = tables != 0 and self.guest.is_top_table(tables)

    def _use_tables(self, context: cython.p_const_uchar) -> cython.void:
        cr0: uint64_t = control_register(context, 0)
        self.guest.use_page_tables(cr0, self.cr3, control_register(context, 4))

    def walk_into(
        self,
        context: cython.p_const_uchar,
        registers: cython.p_const_ulonglong,
        frames: cython.p_ulonglong,
    ) -> cython.int:
        self._use_tables(context)
        return self.system.walk_into(self, registers, self.has_own_tables, frames, _MAX_DEPTH)

    def is_halt(self, registers: cython.p_const_ulonglong) -> cython.bint:
        """Only the idle task halts. Under PV, all hypercalls share one instruction."""
        code: cython.ushort = 0
        if registers[RIP] < _KERNEL or not self.system.may_be_idle(self):
            return False
        if self.hvm or (registers[_RDI] == _SCHEDOP_BLOCK and not registers[RSI]):
            copy_out(self, registers[RIP] - 2, cython.address(code), 2)
        return code == (_STI_HLT if self.hvm else _SYSCALL)


class LinuxTarget(DomainTarget):
    def __init__(
        self, host: Host, domain: Domain, system: SystemWalker, feed: TableFeed, every_vcpu: bool
    ) -> None:
        super().__init__(host, domain, (), (), every_vcpu)
        self._vcpu = VcpuWalker(self._guest, domain.hvm, system)
        self._feed = feed

    def walk(
        self, index: cython.int, frames: cython.p_ulonglong, end: cython.p_uchar
    ) -> cython.int:
        registers = cython.declare(cython.ulonglong[17])
        context: cython.p_const_uchar = self._pauser.context(index, self._context_requests[index])
        if context == cython.NULL:
            return 0
        if self._every_vcpu:  # This one tick has nothing mapped yet.
            self._guest.renew_budget()
        read_registers(context, registers)
        self._vcpu.enter(context, registers[RSP])
        self._has_halted = self._vcpu.is_halt(registers)
        if not self.registers(index, registers):
            return 0
        depth: cython.int = self._vcpu.walk_into(context, registers, frames)
        end[0] = self._vcpu.system.end
        return depth

    def _is_halt(self, address: cython.ulonglong) -> cython.bint:
        return self._has_halted

    def descriptors(self) -> Collection[int]:
        return [*super().descriptors(), self._feed.descriptor]

    def begin(self) -> None:
        self._feed.receive()
        self._vcpu.system.set_tables(self._feed.tables)

    def maintain(self) -> None:
        super().maintain()
        if self._feed.receive():
            self._vcpu.system.set_tables(self._feed.tables)
