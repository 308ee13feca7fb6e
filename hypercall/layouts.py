"""Xen's call numbers and x86-64 structs, for the releases 4.14 to 4.22."""

from enum import IntEnum, IntFlag
from typing import NamedTuple

from construct import Array, Bytes, Int8ul, Int16ul, Int32ul, Int64sl, Int64ul

from hypercall.c_struct import Layout

PAGE_SIZE = 4096
DOMID_SELF = 0x7FF0
DOMID_XEN = 0x7FF2
DOMID_IDLE = 0x7FFF
HVM_SAVE_CODE_CPU = 2


class Op(IntEnum):
    MEMORY_OP = 12
    MULTICALL = 13
    XEN_VERSION = 17
    XENOPROF_OP = 31
    SYSCTL = 35
    DOMCTL = 36
    XENPMU_OP = 40
    HYPFS_OP = 42


class Domctl(IntEnum):
    PAUSEDOMAIN = 3
    UNPAUSEDOMAIN = 4
    GETDOMAININFO = 5
    GETVCPUCONTEXT = 13
    GETVCPUINFO = 14
    SCHEDULER_OP = 16
    GET_ADDRESS_SIZE = 36
    GETHVMCONTEXT_PARTIAL = 55


class SchedulerId(IntEnum):
    CREDIT = 5
    CREDIT2 = 6


class Sysctl(IntEnum):
    TBUF_OP = 2
    PHYSINFO = 3
    GETDOMAININFOLIST = 6
    CPUTOPOINFO = 16
    CPUPOOL_OP = 18


class XenVersion(IntEnum):
    VERSION = 0
    EXTRAVERSION = 1


class MemoryOp(IntEnum):
    GET_POD_TARGET = 17


class DomainFlag(IntFlag):
    DYING = 1 << 0
    HVM_GUEST = 1 << 1
    SHUTDOWN = 1 << 2
    PAUSED = 1 << 3
    BLOCKED = 1 << 4
    RUNNING = 1 << 5


# Bits 16 to 23 of a domain's flags hold an index into these.
SHUTDOWN_SHIFT = 16
SHUTDOWN_REASONS = ("poweroff", "reboot", "suspend", "crash", "watchdog", "soft_reset")

EXTRAVERSION_SIZE = 16

MULTICALL_ENTRY = Layout(
    "struct multicall_entry",
    64,
    op=(0, Int64ul),
    result=(8, Int64sl),
    args=(16, Array(6, Int64ul)),
)

# `u` is the union that holds one of the bodies below.
DOMCTL = Layout(
    "struct xen_domctl",
    144,
    cmd=(0, Int32ul),
    interface_version=(4, Int32ul),
    domain=(8, Int16ul),
    u=(16, Bytes(128)),
)
SYSCTL = Layout(
    "struct xen_sysctl", 136, cmd=(0, Int32ul), interface_version=(4, Int32ul), u=(8, Bytes(128))
)


def _domain_info(size: int) -> Layout:
    return Layout(
        "struct xen_domctl_getdomaininfo",
        size,
        domain=(0, Int16ul),
        flags=(4, Int32ul),
        tot_pages=(8, Int64ul),
        max_pages=(16, Int64ul),
        cpu_time=(56, Int64ul),
        nr_online_vcpus=(64, Int32ul),
        max_vcpu_id=(68, Int32ul),
        handle=(76, Bytes(16)),
    )


# Only the tail, which we do not read, differs. The size matters as the stride of a list.
DOMAIN_INFO = _domain_info(112)
_DOMAIN_INFO_4_14 = _domain_info(104)

DOMAIN_INFO_LIST = Layout(
    "struct xen_sysctl_getdomaininfolist",
    24,
    first_domain=(0, Int16ul),
    max_domains=(4, Int32ul),
    buffer=(8, Int64ul),
    num_domains=(16, Int32ul),
)
PHYSINFO = Layout(
    "struct xen_sysctl_physinfo",
    104,
    nr_cpus=(8, Int32ul),
    max_cpu_id=(12, Int32ul),
    cpu_khz=(24, Int32ul),
)
VCPU_INFO = Layout(
    "struct xen_domctl_getvcpuinfo",
    24,
    vcpu=(0, Int32ul),
    online=(4, Int8ul),
    blocked=(5, Int8ul),
    running=(6, Int8ul),
    cpu_time=(8, Int64ul),
    cpu=(16, Int32ul),
)
VCPU_CONTEXT_REQUEST = Layout(
    "struct xen_domctl_vcpucontext", 16, vcpu=(0, Int32ul), ctxt=(8, Int64ul)
)
ADDRESS_SIZE = Layout("struct xen_domctl_address_size", 4, size=(0, Int32ul))
SCHEDULER_REQUEST = Layout(
    "struct xen_domctl_scheduler_op", 24, sched_id=(0, Int32ul), cmd=(4, Int32ul)
)
SCHEDOP_GETINFO = 1
HVM_CONTEXT_REQUEST = Layout(
    "struct xen_domctl_hvmcontext_partial",
    24,
    type=(0, Int32ul),
    instance=(4, Int32ul),
    bufsz=(8, Int64ul),
    buffer=(16, Int64ul),
)
POD_TARGET = Layout(
    "struct xen_pod_target",
    40,
    tot_pages=(8, Int64ul),
    pod_cache_pages=(16, Int64ul),
    pod_entries=(24, Int64ul),
    domid=(32, Int16ul),
)

# Offsets within struct cpu_user_regs, listed in the order of DWARF's register numbers.
REGISTER_OFFSETS = {
    "rax": 80, "rdx": 96, "rcx": 88, "rbx": 40, "rsi": 104, "rdi": 112, "rbp": 32, "rsp": 152,
    "r8": 72, "r9": 64, "r10": 56, "r11": 48, "r12": 24, "r13": 16, "r14": 8, "r15": 0, "rip": 128,
}  # fmt: skip
_USER_REGS = 520
VGCF_IN_KERNEL = 1 << 2
VGCF_ONLINE = 1 << 5

VCPU_CONTEXT = Layout(
    "struct vcpu_guest_context",
    5168,
    flags=(512, Int64ul),
    ctrlreg=(4984, Array(8, Int64ul)),
    gs_base_kernel=(5152, Int64ul),
    gs_base_user=(5160, Int64ul),
    **{f"user_regs__{name}": (_USER_REGS + at, Int64ul) for name, at in REGISTER_OFFSETS.items()},
)
HVM_CPU = Layout(
    "struct hvm_hw_cpu",
    1032,
    rip=(640, Int64ul),
    cr0=(656, Int64ul),
    cr3=(672, Int64ul),
    cr4=(680, Int64ul),
    msr_efer=(992, Int64ul),
)


class Release(NamedTuple):
    """What differs between Xen's releases."""

    domctl_version: int
    sysctl_version: int
    domain_info: Layout


RELEASES = {
    (4, 14): Release(0x12, 0x13, _DOMAIN_INFO_4_14),
    (4, 15): Release(0x13, 0x13, _DOMAIN_INFO_4_14),
    (4, 16): Release(0x14, 0x14, DOMAIN_INFO),
    (4, 17): Release(0x15, 0x15, DOMAIN_INFO),
    (4, 18): Release(0x16, 0x15, DOMAIN_INFO),
    (4, 19): Release(0x17, 0x15, DOMAIN_INFO),
    (4, 20): Release(0x17, 0x15, DOMAIN_INFO),
    (4, 21): Release(0x17, 0x16, DOMAIN_INFO),
    (4, 22): Release(0x18, 0x16, DOMAIN_INFO),
}
