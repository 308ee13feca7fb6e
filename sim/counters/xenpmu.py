"""vPMU's mode, and the counters that dom0's kernel keeps in mode `all`."""

import errno
from collections.abc import Sequence

from hypercall.xenpmu import MODE_GET, MODE_SET, PMU_PARAMS, VERSION_MINOR, Mode
from sim.counters.pmu import EVENTS, Pmu
from sim.errors import Refusal
from sim.scheduler import Scheduler
from sim.structs import cleared_struct_at, struct_at
from sim.toolstack import Toolstack

_PER_GUEST_MODES = {Mode.SELF, Mode.HV}
# Linux arms even a counter that it only reads, on many of Intel's CPUs to overflow after this many.
_PERIOD = 2**31 - 1
_READ_TIME = 20_000


class Vpmu:
    def __init__(self, toolstack: Toolstack) -> None:
        self.mode: Mode | None = None
        """None unless Xen was booted with `vpmu=on`, which starts it in mode `self`."""
        self._toolstack = toolstack

    def hypercall(self, op: int, pointer: int) -> int:
        if self.mode is None:
            raise Refusal(errno.EOPNOTSUPP)
        if op == MODE_GET:
            answer = cleared_struct_at(PMU_PARAMS, pointer)
            answer.val, answer.version__min = self.mode, VERSION_MINOR
            return 0
        request = struct_at(PMU_PARAMS, pointer)
        if op != MODE_SET or request.version__maj or request.val not in list(Mode):
            raise Refusal(errno.EINVAL)
        # In these modes each guest has virtual counters, and Xen will not take them away.
        has_guests = len(self._toolstack.domains) > 1
        if has_guests and self.mode in _PER_GUEST_MODES and request.val not in _PER_GUEST_MODES:
            raise Refusal(errno.EBUSY)
        self.mode = Mode(request.val)
        return 0


class Dom0Counters:
    """What perf_event_open gives on one of dom0's vCPUs: the counters of the CPU under it.

    Xen stops them at an overflow, which it hands to the vCPU whose number is the CPU's modulo the
    number of vCPUs. Any vCPU but this one restarts the counters of some other CPU.
    """

    def __init__(self, scheduler: Scheduler, pmu: Pmu, vcpu: int, events: Sequence[str]) -> None:
        self._scheduler = scheduler
        self._pmu = pmu
        self._vcpu = scheduler.dom0.vcpus[vcpu]
        self._events = [EVENTS.index(name) for name in events]
        self._first = pmu.counts(self._vcpu.cpu)

    def read(self) -> tuple[int, ...]:
        scheduler, cpu = self._scheduler, self._vcpu.cpu
        with scheduler.visit(self._vcpu):
            scheduler.now += _READ_TIME // 2
            now = self._pmu.counts(cpu)
            scheduler.now += _READ_TIME // 2
        counts = [now[event] - self._first[event] for event in self._events]
        if cpu % len(scheduler.dom0.vcpus) != self._vcpu.number and max(counts) > _PERIOD:
            return tuple(count * _PERIOD // max(counts) for count in counts)
        return tuple(counts)

    def close(self) -> None:
        pass
