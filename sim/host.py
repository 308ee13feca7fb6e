"""A simulated Xen host, behind the same transport as a real one."""

import errno
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from random import Random

from hypercall.layouts import DOMID_SELF, DOMID_XEN, MULTICALL_ENTRY, Op, Sysctl
from hypercall.transport import SharedRegion, Transport
from sim.control import Control
from sim.counters.pmu import Pmu
from sim.counters.topology import Topology
from sim.counters.xenoprof import Xenoprof
from sim.counters.xenpmu import Vpmu
from sim.counters.xentrace import TraceBuffers
from sim.credit import Credit2, Policy
from sim.domain import SimulatedDomain
from sim.errors import Refusal
from sim.pages import Pages, SharedHeap, allocate_buffer, map_pages
from sim.structs import struct_at
from sim.toolstack import Toolstack

_CALL_TIME = 1_500
_MAP_TIME = 5_000
# Calls move only the clock. Guests catch up at the next sleep, or once they are this far behind.
_MAX_LAG = 200_000


class SimulatedHost(Transport):
    """An empty host; `xl` creates and controls its guests. Time passes only when it is called."""

    simulated = True

    def __init__(
        self,
        seed: int = 0,
        cpus: int = 4,
        version: tuple[int, int] = (4, 17),
        xentrace: bool = True,
        policy: type[Policy] = Credit2,
    ) -> None:
        """Like Debian's builds, it has xenoprof up to 4.17. Qubes builds Xen without xentrace."""
        self.xl = Toolstack(cpus, policy(), Random(seed))
        self.scheduler = self.xl.scheduler
        self.mappings = 0
        """How many regions from `map_frames` are open."""
        self._seed = seed
        self._caught_up = 0
        self._heap = SharedHeap()
        self.topology = Topology(cpus)
        self.trace = TraceBuffers(self.scheduler, self._heap, self.topology)
        self.xenoprof = Xenoprof(self.xl, self._heap, lambda: self.pmu)
        self.vpmu = Vpmu(self.xl)
        control = Control(self.xl, version)
        self._handlers: dict[int, Callable[[int, int], int]] = {
            Op.XEN_VERSION: control.xen_version,
            Op.SYSCTL: control.sysctl,
            Op.DOMCTL: control.domctl,
            Op.MEMORY_OP: control.memory_op,
            Op.MULTICALL: self._multicall,
            Op.XENPMU_OP: self.vpmu.hypercall,
        }
        control.sysctls[Sysctl.CPUTOPOINFO] = self.topology.describe_cpus
        control.sysctls[Sysctl.CPUPOOL_OP] = self.topology.describe_pool
        if xentrace:
            control.sysctls[Sysctl.TBUF_OP] = self.trace.control
        if version < (4, 18):
            self._handlers[Op.XENOPROF_OP] = self.xenoprof.hypercall

    @cached_property
    def pmu(self) -> Pmu:
        """It counts from its first use on, so that a host that has none runs faster."""
        return Pmu(self.scheduler, Random(self._seed))

    def hypercall(self, op: int, first: int, second: int) -> int:
        self._advance_clock(_CALL_TIME)
        try:
            return self._handlers[op](first, second) if op in self._handlers else -errno.ENOSYS
        except Refusal as refusal:
            return -refusal.errno

    def _multicall(self, entries: int, count: int) -> int:
        for index in range(count):
            entry = struct_at(MULTICALL_ENTRY, entries + index * MULTICALL_ENTRY.size)
            if entry.op == Op.MULTICALL:
                entry.result = -errno.EINVAL
            elif entry.op == Op.HYPFS_OP:
                entry.result = self.topology.hypfs(*entry.args[:5])
            else:
                entry.result = self.hypercall(entry.op, *entry.args[:2])
        return 0

    def allocate(self, size: int) -> SharedRegion:
        return allocate_buffer(size)

    def map_frames(
        self, domain_id: int, frames: Sequence[int], writable: bool = False
    ) -> SharedRegion:
        self._advance_clock(_MAP_TIME)
        domain = self.xl.domains.get(domain_id) if domain_id else None  # dom0 is DOMID_SELF here
        if domain is None and domain_id not in (DOMID_SELF, DOMID_XEN):
            raise _os_error(errno.ESRCH)
        if not frames:
            raise _os_error(errno.EINVAL)
        sources = [
            (
                self._guest_pages(domain, frame) if domain else self._xen_pages(domain_id, frame),
                frame,
            )
            for frame in frames
        ]
        closed = False

        def on_close() -> None:
            nonlocal closed
            if not closed:
                self.mappings -= 1
            closed = True
            if domain:
                self.xl.reap(domain)

        region = map_pages(sources, writable, on_close)
        self.mappings += 1
        return region

    def _xen_pages(self, owner: int, frame: int) -> Pages:
        if found := self._heap.find(owner, frame):
            return found
        raise _os_error(errno.EPERM)

    def _guest_pages(self, domain: SimulatedDomain, frame: int) -> Pages:
        if not domain.machine or not domain.config or domain.dying or frame in domain.unbacked:
            raise _os_error(errno.EINVAL)
        ram = domain.machine.ram
        if frame in ram.frames:
            return ram
        if 0 <= frame - ram.frames.stop < domain.config.on_demand_pages:
            if frame in domain.populated or len(domain.populated) < domain.config.on_demand_cache:
                domain.populated.add(frame)
                return Pages(1, frame)
            domain.fault = "out of populate-on-demand memory"
            self.xl.crash(domain)
        raise _os_error(errno.EINVAL)

    def read_store(self, path: str) -> bytes | None:
        return self.xl.store.read(path)

    def watch_store(self, path: str) -> None:
        self.xl.store.watch(path)

    def store_events(self) -> list[str]:
        return self.xl.store.events()

    def domain_config(self, domain_id: int, uuid: str) -> bytes | None:
        return self.xl.store.config(domain_id, uuid)

    def now(self) -> int:
        return self.scheduler.now

    def sleep_until(self, deadline: int) -> None:
        self.scheduler.run_until(deadline)
        self._caught_up = self.scheduler.now

    def _advance_clock(self, nanoseconds: int) -> None:
        self.scheduler.now += nanoseconds
        if self.scheduler.now - self._caught_up > _MAX_LAG:
            self.sleep_until(self.scheduler.now)


def _os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))
