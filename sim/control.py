"""Xen's control interface: domctl, sysctl and the like, with the quirks of each release."""

import errno
from collections.abc import Callable
from uuid import UUID

from hypercall import layouts
from hypercall.layouts import DomainFlag, Domctl, MemoryOp, Sysctl, XenVersion
from hypercall.xenpmu import DOMCTL_GETVCPUAFFINITY, VCPU_AFFINITY
from hypercall.xentrace_records import Runstate
from sim.counters.pmu import CPU_KHZ
from sim.domain import SimulatedDomain, Vcpu
from sim.errors import Refusal
from sim.structs import cleared_struct_at, copy_out, struct_at
from sim.toolstack import Toolstack

_DOM0_PAGES = 1 << 19
_NO_SHUTDOWN_CODE = 0xFFFF  # what is left of Xen's ~0 once it is shifted into the flags
_DOMCTL_BODY, _SYSCTL_BODY = layouts.DOMCTL.offset("u"), layouts.SYSCTL.offset("u")
_USER_REGS = tuple(f"user_regs__{name}" for name in layouts.REGISTER_OFFSETS)


class Control:
    """Each handler raises `Refusal` where Xen returns an error."""

    def __init__(self, toolstack: Toolstack, version: tuple[int, int]) -> None:
        self._toolstack = toolstack
        self._scheduler = toolstack.scheduler
        self._version = version
        # A release that we do not know yet has interface versions that we do not know either.
        unknown = layouts.Release(0xFF, 0xFF, layouts.DOMAIN_INFO)
        self._release = layouts.RELEASES.get(version, unknown)
        self.sysctls: dict[int, Callable[[int], None]] = {
            Sysctl.PHYSINFO: self._physinfo,
            Sysctl.GETDOMAININFOLIST: self._domain_info_list,
        }
        self._domctls: dict[int, Callable[[SimulatedDomain, int], None]] = {
            Domctl.PAUSEDOMAIN: self._pause,
            Domctl.UNPAUSEDOMAIN: lambda domain, _body: toolstack.unpause(domain),
            Domctl.GETDOMAININFO: self._domain_info,
            Domctl.GETVCPUCONTEXT: self._vcpu_context,
            Domctl.GETVCPUINFO: self._vcpu_info,
            Domctl.SCHEDULER_OP: self._scheduler_op,
            Domctl.GET_ADDRESS_SIZE: self._address_size,
            Domctl.GETHVMCONTEXT_PARTIAL: self._hvm_context,
            DOMCTL_GETVCPUAFFINITY: self._vcpu_affinity,
        }

    def xen_version(self, command: int, pointer: int) -> int:
        if command == XenVersion.VERSION:
            return self._version[0] << 16 | self._version[1]
        if command != XenVersion.EXTRAVERSION:
            raise Refusal(errno.ENOSYS)
        copy_out(pointer, b".0-simulated".ljust(layouts.EXTRAVERSION_SIZE, b"\0"))
        return 0

    def sysctl(self, pointer: int, _unused: int) -> int:
        call = struct_at(layouts.SYSCTL, pointer)
        if call.interface_version != self._release.sysctl_version:
            raise Refusal(errno.EACCES)
        if call.cmd not in self.sysctls:
            raise Refusal(errno.ENOSYS)
        self.sysctls[call.cmd](pointer + _SYSCTL_BODY)
        return 0

    def domctl(self, pointer: int, _unused: int) -> int:
        call = struct_at(layouts.DOMCTL, pointer)
        if call.interface_version != self._release.domctl_version:
            raise Refusal(errno.EACCES)
        if call.cmd == Domctl.GETDOMAININFO and self._version < (4, 18):
            call.domain = self._same_or_next_id(call.domain)
        domain = self._find(call.domain)
        if call.cmd not in self._domctls:
            raise Refusal(errno.ENOSYS)
        self._domctls[call.cmd](domain, pointer + _DOMCTL_BODY)
        return 0

    def memory_op(self, command: int, pointer: int) -> int:
        if command != MemoryOp.GET_POD_TARGET:
            raise Refusal(errno.ENOSYS)
        target = struct_at(layouts.POD_TARGET, pointer)
        domain = self._find(0 if target.domid == layouts.DOMID_SELF else target.domid)
        if not domain.hvm or not domain.config:
            raise Refusal(errno.EINVAL)
        target.tot_pages = _owned_pages(domain)
        target.pod_cache_pages = domain.config.on_demand_cache - len(domain.populated)
        target.pod_entries = domain.config.on_demand_pages - len(domain.populated)
        return 0

    def _find(self, domain_id: int) -> SimulatedDomain:
        if domain_id not in self._toolstack.domains:
            raise Refusal(errno.ESRCH)
        return self._toolstack.domains[domain_id]

    def _same_or_next_id(self, wanted: int) -> int:
        if wanted >= layouts.DOMID_SELF:
            raise Refusal(errno.EINVAL)
        if wanted in self._toolstack.domains:
            return wanted
        return min((known for known in self._toolstack.domains if known > wanted), default=wanted)

    def _physinfo(self, body: int) -> None:
        info = cleared_struct_at(layouts.PHYSINFO, body)
        info.nr_cpus = len(self._scheduler.current)
        info.max_cpu_id = info.nr_cpus - 1
        info.cpu_khz = CPU_KHZ

    def _domain_info_list(self, body: int) -> None:
        call = struct_at(layouts.DOMAIN_INFO_LIST, body)
        ids = sorted(known for known in self._toolstack.domains if known >= call.first_domain)
        ids = ids[: call.max_domains]
        for index, domain_id in enumerate(ids):
            address = call.buffer + index * self._release.domain_info.size
            self._domain_info(self._find(domain_id), address)
        call.num_domains = len(ids)

    def _domain_info(self, domain: SimulatedDomain, address: int) -> None:
        info = cleared_struct_at(self._release.domain_info, address)
        info.domain = domain.id
        info.flags = _flags(domain)
        info.tot_pages = _owned_pages(domain)
        config = domain.config
        info.max_pages = config.memory_mib * 256 + config.on_demand_pages if config else _DOM0_PAGES
        info.cpu_time = domain.cpu_time(self._scheduler.now)
        info.nr_online_vcpus = sum(vcpu.online for vcpu in domain.vcpus)
        info.max_vcpu_id = len(domain.vcpus) - 1
        info.handle[:] = UUID(domain.uuid).bytes

    def _pause(self, domain: SimulatedDomain, _body: int) -> None:
        if domain.id == 0:
            raise Refusal(errno.EINVAL)
        self._toolstack.pause(domain)

    def _vcpu_info(self, domain: SimulatedDomain, body: int) -> None:
        info = struct_at(layouts.VCPU_INFO, body)
        vcpu = _vcpu(domain, info.vcpu, errno.EINVAL)
        info.online, info.blocked = vcpu.online, vcpu.blocked
        info.running = vcpu.state is Runstate.RUNNING
        info.cpu_time = vcpu.cpu_time(self._scheduler.now)
        info.cpu = vcpu.cpu

    def _vcpu_context(self, domain: SimulatedDomain, body: int) -> None:
        call = struct_at(layouts.VCPU_CONTEXT_REQUEST, body)
        vcpu = _vcpu(domain, call.vcpu, errno.EINVAL)
        if domain.machine is None:  # dom0's only vCPU is the caller
            raise Refusal(errno.EINVAL)
        processor = domain.machine.processors.get(vcpu.number)
        if processor is None:
            raise Refusal(errno.ENODATA)
        self._scheduler.interrupt(vcpu)
        context = cleared_struct_at(layouts.VCPU_CONTEXT, call.ctxt)
        if vcpu.online:
            context.flags |= layouts.VGCF_ONLINE
        if not domain.hvm:
            context.flags |= layouts.VGCF_IN_KERNEL
        for name, value in zip(_USER_REGS, processor.registers(), strict=True):
            setattr(context, name, value)
        context.ctrlreg[0], context.ctrlreg[3], context.ctrlreg[4] = processor.control_registers()

    def _scheduler_op(self, _domain: SimulatedDomain, body: int) -> None:
        if struct_at(layouts.SCHEDULER_REQUEST, body).sched_id != self._scheduler.policy.id:
            raise Refusal(errno.EINVAL)

    def _address_size(self, domain: SimulatedDomain, body: int) -> None:
        if domain.hvm:
            raise Refusal(errno.EOPNOTSUPP)
        struct_at(layouts.ADDRESS_SIZE, body).size = 64

    def _hvm_context(self, domain: SimulatedDomain, body: int) -> None:
        call = struct_at(layouts.HVM_CONTEXT_REQUEST, body)
        machine = domain.machine
        if not machine or not domain.hvm or domain.dying or call.type != layouts.HVM_SAVE_CODE_CPU:
            raise Refusal(errno.EINVAL)
        vcpu = _vcpu(domain, call.instance, errno.ENOENT)
        if not vcpu.online:
            raise Refusal(errno.ENODATA)
        if call.buffer:
            if call.bufsz < layouts.HVM_CPU.size:
                raise Refusal(errno.ENOBUFS)
            self._scheduler.interrupt(vcpu)
            processor = machine.processors[vcpu.number]
            state = cleared_struct_at(layouts.HVM_CPU, call.buffer)
            state.rip, state.msr_efer = processor.rip, processor.efer
            state.cr0, state.cr3, state.cr4 = processor.control_registers()
        call.bufsz = layouts.HVM_CPU.size

    def _vcpu_affinity(self, domain: SimulatedDomain, body: int) -> None:
        call = struct_at(VCPU_AFFINITY, body)
        bits = sum(1 << cpu for cpu in _vcpu(domain, call.vcpu, errno.EINVAL).affinity)
        size = -(-call.cpumap_hard__nr_bits // 8)
        copy_out(call.cpumap_hard__bitmap, (bits % 256**size).to_bytes(size, "little"))


def _vcpu(domain: SimulatedDomain, number: int, error: int) -> Vcpu:
    if number >= len(domain.vcpus):
        raise Refusal(error)
    return domain.vcpus[number]


def _owned_pages(domain: SimulatedDomain) -> int:
    if not domain.config or not domain.machine:
        return _DOM0_PAGES
    if domain.dying:
        return domain.machine.ram.mappings
    return len(domain.machine.ram.frames) - len(domain.unbacked) + domain.config.on_demand_cache


def _flags(domain: SimulatedDomain) -> int:
    online = [vcpu for vcpu in domain.vcpus if vcpu.online]
    conditions = (
        (DomainFlag.DYING, domain.dying),
        (DomainFlag.HVM_GUEST, domain.hvm),
        (DomainFlag.SHUTDOWN, domain.shutdown is not None),
        (DomainFlag.PAUSED, domain.pause_count > 0),
        (DomainFlag.BLOCKED, all(vcpu.blocked for vcpu in online)),
        (DomainFlag.RUNNING, any(vcpu.state is Runstate.RUNNING for vcpu in online)),
    )
    code = layouts.SHUTDOWN_REASONS.index(domain.shutdown) if domain.shutdown else _NO_SHUTDOWN_CODE
    return sum(flag for flag, holds in conditions if holds) | code << layouts.SHUTDOWN_SHIFT
