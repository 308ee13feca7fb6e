"""xenoprof's state machine and sample rings, on a CPU with Intel's architectural events."""

import errno
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

from hypercall import xenoprof as layouts
from hypercall.layouts import DOMID_SELF, PAGE_SIZE
from hypercall.xenoprof import ENTRIES_OFFSET, ENTRY, SAMPLE_RING, OprofOp
from sim.counters.pmu import EVENTS, Pmu
from sim.domain import SimulatedDomain, Vcpu
from sim.errors import Refusal
from sim.pages import Pages, SharedHeap
from sim.structs import copy_in, struct_at
from sim.toolstack import Toolstack

COUNTERS = 4
XEN_ADDRESS = 0xFFFF82D040210000
"""Where every sample in Xen lands."""

_CPU_TYPE = b"i386/arch_perfmon"
_EVENT_CODES = dict(zip((0x003C, 0x00C0, 0x412E, 0x00C5), range(len(EVENTS)), strict=True))
_MAX_RING_PAGES, _MAX_COUNTERS, _LAST_OP = 32, 8, 17
_MODE_GUEST_KERNEL = 1
_UNPRIVILEGED = (OprofOp.INIT, OprofOp.ENABLE_VIRQ, OprofOp.DISABLE_VIRQ, OprofOp.GET_BUFFER)


class State(Enum):
    IDLE = auto()
    INITIALIZED = auto()
    RESERVED = auto()
    READY = auto()
    PROFILING = auto()


@dataclass
class _Buffer:
    """A domain's rings, which it keeps until it is destroyed."""

    pages: Pages
    ring_size: int
    shared: bool = False


class Xenoprof:
    def __init__(self, toolstack: Toolstack, heap: SharedHeap, pmu: Callable[[], Pmu]) -> None:
        self.state = State.IDLE
        self.cpu_supported = True
        self.pmu_taken = False
        """Whether a guest uses the counters through vPMU."""
        self._toolstack = toolstack
        self._scheduler = toolstack.scheduler
        self._heap = heap
        self._pmu = pmu
        self._primary = self._dom0_listed = self._dom0_ready = False
        self._passive: list[SimulatedDomain] = []
        self._buffers: dict[SimulatedDomain, _Buffer] = {}
        # The event and period of each enabled counter, and by CPU the count at which it overflows.
        self._counters: dict[int, tuple[int, int]] = {}
        self._overflows: dict[tuple[int, int], int] = {}
        self._alarms: dict[int, object] = {}
        set_up, reserved, ready = [State.INITIALIZED], [State.RESERVED], [State.READY]
        # Each op's handler, the states that allow it, and the state that follows.
        self._ops: dict[int, tuple[Callable[[int], object], list[State], State | None]] = {
            OprofOp.INIT: (self._init, list(State), State.INITIALIZED),
            OprofOp.GET_BUFFER: (self._get_buffer, list(State), None),
            OprofOp.RESET_PASSIVE_LIST: (self._reset_passive, list(State), None),
            OprofOp.SET_ACTIVE: (self._set_active, set_up, None),
            OprofOp.SET_PASSIVE: (self._set_passive, set_up, None),
            OprofOp.RESERVE_COUNTERS: (_no_op, set_up, State.RESERVED),
            OprofOp.COUNTER: (self._counter, reserved, None),
            OprofOp.SETUP_EVENTS: (_no_op, reserved, State.READY),
            OprofOp.ENABLE_VIRQ: (self._enable_virq, ready, None),
            OprofOp.START: (self._start, ready, State.PROFILING),
            OprofOp.STOP: (self._stop, [State.PROFILING], State.READY),
            OprofOp.DISABLE_VIRQ: (self._disable_virq, list(State)[:-1], None),
            OprofOp.RELEASE_COUNTERS: (self._reset_passive, reserved + ready, State.INITIALIZED),
            OprofOp.SHUTDOWN: (self._shutdown, set_up, None),
            OprofOp.GET_IBS_CAPS: (_no_op, list(State), None),
        }

    @property
    def sampling(self) -> bool:
        """Whether NMIs fire. Since `init` does not stop them, this is not the same as `state`."""
        return bool(self._overflows)

    def hypercall(self, op: int, pointer: int) -> int:
        if op > _LAST_OP:
            raise Refusal(errno.EINVAL)
        _require(self._primary or op in _UNPRIVILEGED)
        if op not in self._ops:
            raise Refusal(errno.ENOSYS)
        handler, allowed, following = self._ops[op]
        _require(self.state in allowed)
        handler(pointer)
        self.state = following or self.state
        return 0

    def _init(self, pointer: int) -> None:
        answer = struct_at(layouts.INIT, pointer)
        if not self.cpu_supported:
            raise Refusal(errno.ENODEV)
        answer.num_events, answer.is_primary = COUNTERS, True
        answer.cpu_type[: len(_CPU_TYPE) + 1] = _CPU_TYPE + b"\0"
        self._primary = True

    def _get_buffer(self, pointer: int) -> None:
        if self.pmu_taken:
            raise Refusal(errno.EBUSY)
        self._share(self._scheduler.dom0, struct_at(layouts.GET_BUFFER, pointer))

    def _set_active(self, pointer: int) -> None:
        """Only dom0 can be active here, since no simulated guest has a xenoprof driver."""
        if any(copy_in(pointer, 2)):
            raise Refusal(errno.EINVAL)
        self._dom0_listed = True

    def _set_passive(self, pointer: int) -> None:
        if len(self._passive) == layouts.MAX_DOMAINS:
            raise Refusal(errno.E2BIG)
        call = struct_at(layouts.PASSIVE, pointer)
        domain = self._toolstack.domains.get(call.domain_id)
        if domain is None or domain.dying:
            raise Refusal(errno.EINVAL)
        self._share(domain, call)
        domain.references += 1
        self._passive.append(domain)

    def _share(self, domain: SimulatedDomain, call: Any) -> None:
        if domain not in self._buffers:
            self._buffers[domain] = self._allocate(len(domain.vcpus), call.max_samples)
        buffer = self._buffers[domain]
        if buffer.shared or buffer.pages.mappings:
            raise Refusal(errno.EBUSY)
        buffer.shared = True
        call.nbuf, call.bufsize = len(domain.vcpus), buffer.ring_size
        call.buf_gmaddr = buffer.pages.frames.start * PAGE_SIZE

    def _allocate(self, vcpus: int, samples: int) -> _Buffer:
        samples = min(
            samples, (_MAX_RING_PAGES * PAGE_SIZE // vcpus - ENTRIES_OFFSET) // ENTRY.size
        )
        size = ENTRIES_OFFSET + samples * ENTRY.size
        pages = self._heap.allocate(-(-vcpus * size // PAGE_SIZE), DOMID_SELF)
        for vcpu in range(vcpus):
            ring = struct_at(SAMPLE_RING, pages.address + vcpu * size)
            ring.event_size, ring.vcpu_id = samples, vcpu
        return _Buffer(pages, size)

    def _counter(self, pointer: int) -> None:
        _require(self._dom0_listed)
        call = struct_at(layouts.COUNTER, pointer)
        if call.ind >= _MAX_COUNTERS:
            raise Refusal(errno.E2BIG)
        self._counters.pop(call.ind, None)
        event = _EVENT_CODES.get(call.unit_mask << 8 | call.event)  # no other event ever occurs
        if call.enabled and call.count and event is not None and call.ind < COUNTERS:
            self._counters[call.ind] = event, call.count

    def _enable_virq(self, _pointer: int) -> None:
        for vcpu in (vcpu for domain in self._passive for vcpu in domain.vcpus):
            ring = struct_at(SAMPLE_RING, self._ring_address(vcpu))
            ring.event_head = ring.event_tail = 0
        _require(self._dom0_listed and self._scheduler.dom0 in self._buffers)
        self._dom0_ready = True

    def _start(self, _pointer: int) -> None:
        _require(self._dom0_ready == self._dom0_listed)
        pmu = self._pmu()
        pmu.on_run = self._set_alarm
        for cpu in range(len(self._scheduler.current)):
            for index, (event, period) in self._counters.items():
                self._overflows[cpu, index] = pmu.counts(cpu)[event] + period
            self._set_alarm(cpu)

    def _stop(self, _pointer: int) -> None:
        self._overflows.clear()
        self._alarms.clear()

    def _disable_virq(self, _pointer: int) -> None:
        _require(self._dom0_listed and self._scheduler.dom0 in self._buffers)
        self._dom0_listed = self._dom0_ready = self._buffers[self._scheduler.dom0].shared = False

    def _reset_passive(self, _pointer: int) -> None:
        while self._passive:
            domain = self._passive.pop()
            self._buffers[domain].shared = False
            domain.references -= 1
            self._toolstack.reap(domain)
        for domain in [domain for domain in self._buffers if domain.dying]:
            self._heap.free(self._buffers.pop(domain).pages)

    def _shutdown(self, _pointer: int) -> None:
        self._primary = self._dom0_listed = self._dom0_ready = False

    def _set_alarm(self, cpu: int) -> None:
        """Plan this CPU's next NMI. One for a vCPU that is not profiled would change nothing."""
        self._alarms[cpu] = alarm = object()
        if not self.sampling:
            return
        counts, times = self._pmu().counts(cpu), []
        for index, (event, period) in self._counters.items():
            passed = (counts[event] - self._overflows[cpu, index]) // period + 1
            self._overflows[cpu, index] += max(passed, 0) * period
            times.append(self._pmu().time_of(cpu, event, self._overflows[cpu, index]))
        if self._scheduler.current[cpu].domain in self._passive:
            self._scheduler.at(min(times), partial(self._interrupt, cpu, alarm))

    def _interrupt(self, cpu: int, alarm: object) -> None:
        if self._alarms.get(cpu) is not alarm:
            return
        counts, vcpu = self._pmu().counts(cpu), self._scheduler.current[cpu]
        for index, (event, period) in self._counters.items():
            # Several, if hypercalls have moved the clock on past more than one.
            while counts[event] >= self._overflows[cpu, index] and vcpu.domain in self._passive:
                self._overflows[cpu, index] += period
                self._log(vcpu, index)
        self._set_alarm(cpu)

    def _log(self, vcpu: Vcpu, counter: int) -> None:
        address = self._ring_address(vcpu)
        ring = struct_at(SAMPLE_RING, address)
        following = (ring.event_head + 1) % ring.event_size
        if following == ring.event_tail:
            ring.lost_samples += 1
            return
        entry = struct_at(ENTRY, address + ENTRIES_OFFSET + ring.event_head * ENTRY.size)
        assert vcpu.domain.machine
        entry.eip, entry.mode = vcpu.domain.machine.processors[vcpu.number].rip, _MODE_GUEST_KERNEL
        if vcpu.cpu_time(self._scheduler.now) < vcpu.hypercall_ends_at:
            entry.eip, entry.mode = XEN_ADDRESS, layouts.MODE_XEN
        entry.event, ring.event_head = counter, following

    def _ring_address(self, vcpu: Vcpu) -> int:
        buffer = self._buffers[vcpu.domain]
        return buffer.pages.address + vcpu.number * buffer.ring_size


def _require(condition: bool) -> None:
    if not condition:
        raise Refusal(errno.EPERM)


def _no_op(_pointer: int) -> None:
    """For ops that change only the state."""
