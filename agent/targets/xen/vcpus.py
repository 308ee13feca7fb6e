"""Turns the contexts of vCPUs, from Xen or from a core file, into a snapshot's threads."""

import errno
from collections.abc import Collection, Mapping
from typing import Any

from agent.recording.facts import Header
from agent.targets.snapshot import Snapshot, walk
from agent.targets.xen.kernel import Kernel
from hypercall.domains import Domain
from hypercall.guest_memory import GuestMemory
from hypercall.layouts import REGISTER_OFFSETS, VGCF_ONLINE
from hypercall.xen import HypercallError, Xen
from symbolize.copied_memory import CopiedMemory
from symbolize.snapshot import Thread
from symbolize.unwind.walker import Walker

SPARE_CAPACITY = 32 << 20
"""Beyond a guest's own memory, for pages that are read twice or at two addresses."""

_READ_AHEAD = 32

Contexts = Mapping[int, Any]
"""Each vCPU's `VCPU_CONTEXT`, by its number."""


def read_contexts(xen: Xen, domain: Domain) -> Contexts:
    contexts = {}
    for vcpu in range(domain.vcpus):
        try:
            contexts[vcpu] = xen.vcpu_context(domain.id, vcpu)
        except HypercallError as error:
            if error.errno != errno.ENODATA:
                raise
    return online(contexts)


def online(contexts: Contexts) -> Contexts:
    """A guest may end by taking its last vCPU offline, and then all of them are shown."""
    return {vcpu: each for vcpu, each in contexts.items() if each.flags & VGCF_ONLINE} or contexts


def use_page_tables(guest: GuestMemory, context: Any) -> None:
    guest.use_page_tables(context.ctrlreg[0], context.ctrlreg[3], context.ctrlreg[4])


def walk_vcpus(
    walker: Walker, guest: GuestMemory, contexts: Contexts, idle_addresses: Collection[int]
) -> list[Thread]:
    """Leaves `guest` with the page tables of the first vCPU."""
    threads = []
    for vcpu, context in sorted(contexts.items(), reverse=True):
        use_page_tables(guest, context)
        registers = [context[f"user_regs__{name}"] for name in REGISTER_OFFSETS]
        idle = context.user_regs__rip in idle_addresses
        threads.append(walk(walker, guest.read, vcpu, registers, idle))
    return threads[::-1]


def in_place(
    header: Header, kernel: Kernel, guest: GuestMemory, contexts: Contexts, memory_size: int
) -> Snapshot:
    """Memory is fetched as it is asked for, through the page tables of the first vCPU."""
    walker = kernel.new_walker()
    threads = walk_vcpus(walker, guest, contexts, kernel.idle_addresses)
    if kernel.linux:
        threads = kernel.linux.threads(lambda: contexts)
    read_ahead = 1 if guest.rationed else _READ_AHEAD
    memory = CopiedMemory(guest.read, memory_size + SPARE_CAPACITY, read_ahead)
    return Snapshot(header, kernel.modules, walker, threads, memory, memory_size)
