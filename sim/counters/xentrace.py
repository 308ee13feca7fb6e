"""Xen's trace buffers, with the scheduler's records of who runs and who waits."""

import errno
import struct
from random import Random

from hypercall import xentrace_records as records
from hypercall.layouts import DOMID_XEN, PAGE_SIZE
from hypercall.xentrace import RING_HEADER, TBUF_OP, TraceOp
from hypercall.xentrace_records import Runstate, vcpu_key
from sim.counters.pmu import CPU_KHZ
from sim.counters.topology import Topology
from sim.domain import Vcpu
from sim.errors import Refusal
from sim.pages import Pages, SharedHeap
from sim.scheduler import DOM0_CPU, Scheduler
from sim.structs import copy_in, struct_at

TRC_ALL = 0x0FFFF000
_TSC_AT_START = 1 << 44
# Xen leaves room for the offsets of as many CPUs as it was built for.
_FIRST_LIST_WORD = 129


class _Ring:
    def __init__(self, pages: Pages) -> None:
        self.lost = 0
        self.first_lost_tsc = 0
        self.header = struct_at(RING_HEADER, pages.address)
        self.size = len(pages.data) - RING_HEADER.size
        self._pages = pages

    @property
    def sane(self) -> bool:
        indexes = (self.header.cons, self.header.prod)
        return all(index % 4 == 0 and index < 2 * self.size for index in indexes)

    def append(self, batch: list[bytes]) -> bool:
        """All of these records, or none. Padding keeps each from spanning the ring's end."""
        position, placed = self.header.prod, []
        for record in batch:
            left = self.size - position % self.size
            for piece in [_padding(left), record] if len(record) > left else [record]:
                placed.append((RING_HEADER.size + position % self.size, piece))
                position += len(piece)
        unread = (self.header.prod - self.header.cons) % (2 * self.size)
        if unread + position - self.header.prod > self.size:
            return False
        for offset, piece in placed:
            self._pages.data[offset : offset + len(piece)] = piece
        self.header.prod = position % (2 * self.size)
        return True


class TraceBuffers:
    def __init__(self, scheduler: Scheduler, heap: SharedHeap, topology: Topology) -> None:
        self.event_mask = TRC_ALL
        self._topology = topology
        self._random = Random(0)
        self._cpu_mask = -1
        self._scheduler = scheduler
        self._heap = heap
        self._info: Pages | None = None
        self._rings: list[_Ring] = []
        self._last_tsc = 0

    @property
    def enabled(self) -> bool:
        return self._on_state_change in self._scheduler.listeners

    def control(self, body: int) -> None:
        call = struct_at(TBUF_OP, body)
        if call.cmd == TraceOp.GET_INFO:
            call.evt_mask = self.event_mask
            call.buffer_mfn = self._info.frames.start if self._info else 0
            call.size = len(self._info.data) if self._info else 0
        elif call.cmd == TraceOp.SET_CPU_MASK:
            bitmap = copy_in(call.cpu_mask__bitmap, -(-call.cpu_mask__nr_bits // 8))
            self._cpu_mask = int.from_bytes(bitmap, "little")
        elif call.cmd == TraceOp.SET_EVT_MASK:
            self.event_mask = call.evt_mask
        elif call.cmd == TraceOp.SET_SIZE:
            self._allocate(call.size)
        elif call.cmd == TraceOp.ENABLE and self._rings:
            self._enable()
        elif call.cmd == TraceOp.DISABLE:
            self._disable()
        else:
            raise Refusal(errno.EINVAL)

    def _allocate(self, pages: int) -> None:
        if self._rings and self._rings[0].size + RING_HEADER.size == pages * PAGE_SIZE:
            raise Refusal(errno.EBUSY)
        if self._rings or not pages:
            raise Refusal(errno.EINVAL)
        cpus = len(self._scheduler.current)
        words = [_FIRST_LIST_WORD + cpu * pages for cpu in range(cpus + 1)]
        self._info = self._heap.allocate(-(-4 * words.pop() // PAGE_SIZE), DOMID_XEN)
        struct.pack_into(f"<{1 + cpus}H", self._info.data, 0, pages, *words)
        for word in words:
            ring = self._heap.allocate(pages, DOMID_XEN)
            struct.pack_into(f"<{pages}I", self._info.data, 4 * word, *ring.frames)
            self._rings.append(_Ring(ring))
        self._enable()

    def _enable(self) -> None:
        if not self.enabled:
            self._scheduler.listeners.append(self._on_state_change)

    def _disable(self) -> None:
        if self.enabled:
            self._scheduler.listeners.remove(self._on_state_change)
        for ring in self._rings:
            ring.lost = 0

    def _on_state_change(self, vcpu: Vcpu, old: Runstate, new: Runstate) -> None:
        event = records.TRC_SCHED_RUNSTATE_CHANGE | old << 8 | new << 4
        if old is new:
            event = records.TRC_SCHED_CONTINUE_RUNNING
        # A record goes to the CPU that made the change, and it is dom0 that pauses and unpauses.
        by_dom0 = Runstate.OFFLINE in (old, new) and Runstate.RUNNING not in (old, new)
        cpu = DOM0_CPU if by_dom0 else vcpu.cpu
        if old is not new:
            # The last CPU of a group to enter the scheduler makes the switch for all of them.
            cpu = self._random.choice(self._topology.group_of(cpu))
        wanted = event & self.event_mask
        if wanted >> 16 and wanted & 0xF000 and self._cpu_mask >> cpu & 1:
            self._write(cpu, event, struct.pack("<I", vcpu_key(vcpu.domain.id, vcpu.number)))

    def _write(self, cpu: int, event: int, payload: bytes) -> None:
        ring, current = self._rings[cpu], self._scheduler.current[cpu]
        if not ring.sane:
            self._disable()
            return
        # On real hardware, too, one change takes at least a cycle longer than what caused it.
        clock = _TSC_AT_START + self._scheduler.now * CPU_KHZ // 10**6
        self._last_tsc = tsc = max(clock, self._last_tsc + 1)
        batch = [_record(event, tsc, payload)]
        if ring.lost:
            loss = struct.pack(
                "<IHHQ", ring.lost, current.domain.id, current.number, ring.first_lost_tsc
            )
            batch.insert(0, _record(records.TRC_LOST_RECORDS, tsc, loss))
        if ring.append(batch):
            ring.lost = 0
        else:
            ring.first_lost_tsc = ring.first_lost_tsc if ring.lost else tsc
            ring.lost += 1


def _record(event: int, tsc: int, payload: bytes) -> bytes:
    return struct.pack("<IQ", 1 << 31 | len(payload) // 4 << 28 | event, tsc) + payload


def _padding(size: int) -> bytes:
    """Always shorter than the record that did not fit, so it needs no TSC to fill it out."""
    header = (size // 4 - 1) << 28 | records.TRC_TRACE_WRAP_BUFFER
    return struct.pack("<I", header).ljust(size, b"\0")
