"""Runs Xen's scheduler trace, and tells how far its records are complete."""

import errno
from collections.abc import Iterator

from agent.base.errors import AgentError
from agent.base.units import MILLISECOND
from agent.supervise.claims import Claim
from agent.targets.xen.counters import ownership
from hypercall import xentrace
from hypercall.layouts import DOMID_IDLE
from hypercall.topology import scheduling_groups
from hypercall.xen import HypercallError, Xen
from hypercall.xentrace import TraceOp, trace_op
from hypercall.xentrace_records import LOST, Record, Runstate, parse

# 32,000 records for each CPU. Xen keeps this memory until it reboots.
_RING_PAGES = 128
# The xentrace tool reads its rings every 100 ms.
_WATCH_TIME = 150 * MILLISECOND
_FIRST_RECORD_TRIES = 500
# NTP makes our clock run up to 0.05% faster than the TSC.
_CLOCK_MARGIN = 0.999

IN_USE = "Xen's trace buffers are in use by someone else"


class TraceUnavailableError(AgentError):
    """The message is a clause that says why."""


def trace_info(xen: Xen) -> tuple[bool, int]:
    """Whether the buffers are allocated, and the event mask."""
    try:
        info = trace_op(xen, TraceOp.GET_INFO)
    except HypercallError as error:
        if error.errno in (errno.ENOSYS, errno.EOPNOTSUPP):
            reason = "this Xen was built without xentrace (CONFIG_TRACEBUFFER)"
            raise TraceUnavailableError(reason) from None
        raise TraceUnavailableError(str(error)) from None
    return bool(info.buffer_mfn), info.evt_mask


class Trace:
    """Call `start` once, and `close` whether that worked or not."""

    def __init__(self, xen: Xen, claim: Claim) -> None:
        self._xen = xen
        self._claim = claim
        self._clock = xen.transport
        self._khz: int = xen.physinfo().cpu_khz
        self._rings: list[xentrace.TraceRing] = []
        self._groups: dict[int, list[int]] = {}
        # A record's TSC, and a time on our clock that was no earlier.
        self._anchor: tuple[int, int] | None = None
        self._complete_until = 0
        # What has been drained but not yet read, and the last record of each ring that was full.
        self._records: list[Record] = []
        self._overrun: list[Record] = []
        self._moments: dict[int, int] = {}
        self.read_at = 0

    def start(self) -> None:
        allocated, event_mask = trace_info(self._xen)
        self._rings = xentrace.map_rings(self._xen)
        if allocated and self._rings_move():
            raise TraceUnavailableError(IN_USE)
        ownership.arm(self._claim, event_mask)
        trace_op(self._xen, TraceOp.DISABLE)  # which also forgets earlier losses
        # The mask comes first, since allocating the buffers starts the trace.
        trace_op(self._xen, TraceOp.SET_EVT_MASK, evt_mask=xentrace.SCHEDULER_EVENTS)
        xentrace.trace_all_cpus(self._xen)
        if not allocated:
            self._allocate()
        self._groups = scheduling_groups(self._xen)
        for ring in self._rings:
            ring.drain()
        trace_op(self._xen, TraceOp.ENABLE)

    def close(self) -> None:
        while self._rings:
            self._rings.pop().close()
        ownership.undo(self._xen, self._claim)

    def nanoseconds(self, cycles: int) -> int:
        return (cycles * MILLISECOND + self._khz // 2) // self._khz

    def first_records(self) -> tuple[list[Record], int]:
        """As `read`, once there is a record to tell the TSC. Our own sleep makes some."""
        for _ in range(_FIRST_RECORD_TRIES):
            self._clock.sleep_until(self._clock.now() + MILLISECOND)
            records, complete_until = self.read()
            if self._anchor:
                return records, complete_until
        raise TraceUnavailableError("Xen's trace stays empty")

    def read(self) -> tuple[list[Record], int]:
        """The new records, and the TSC at `read_at`, up to which none is still to come."""
        for ring in self._rings:
            self._drain(ring)
        self._complete_until = self._tsc_now(self._records)
        # A ring that was read early may since have got records older than those of a later ring.
        for ring in self._rings:
            self._drain(ring)
        # Xen reports a loss only with its next record, by when we may have settled that time.
        losses = [(end[0], end[1], LOST, self._complete_until) for end in self._overrun]
        records, self._records, self._overrun = self._records + losses, [], []
        return list(self._placed(records)) if self._groups else records, self._complete_until

    def moment_in_last_run(self, cpu: int, key: int) -> int:
        """A TSC at which a vCPU was on a CPU, which it still has or has only just left.

        Our clock gives the TSC too roughly to tell on which side of a switch something happened.
        A CPU's moments never go back.
        """
        moment = self._tsc_at(self._clock.now())
        for ring in self._rings:
            if ring.cpu == cpu:
                for tsc, _, kind, value in self._drain(ring):
                    old, new = divmod(kind, 4)
                    if value == key and Runstate.RUNNING in (old, new):
                        moment = max(moment, tsc) if new == Runstate.RUNNING else tsc - 1
        self._moments[cpu] = moment = max(moment, self._moments.get(cpu, 0))
        return moment

    def _placed(self, records: list[Record]) -> Iterator[Record]:
        """With the CPU that each is about. Any CPU of a group writes the switches of all."""
        for tsc, writer, kind, value in records:
            group = self._groups.get(writer, [writer])
            if kind == LOST:
                yield from ((tsc, cpu, kind, value) for cpu in group)
            else:
                # A guest's vCPUs fill a group's CPUs in order, and idle vCPU n belongs to CPU n.
                domain_id, vcpu = divmod(value, 1 << 16)
                yield (
                    tsc,
                    vcpu if domain_id == DOMID_IDLE else group[vcpu % len(group)],
                    kind,
                    value,
                )

    def _tsc_now(self, records: list[Record]) -> int:
        """A close lower bound. dom0's own TSC may have an offset, so it comes from the records."""
        self.read_at = self._clock.now()
        tsc = self._tsc_at(self.read_at)
        if records:
            latest, ran_ahead = max(records)[0], min(records)[0] < self._complete_until
            if latest > tsc or ran_ahead:
                self._anchor = tsc, _ = latest, self.read_at
        return max(tsc, self._complete_until)

    def _tsc_at(self, time: int) -> int:
        tsc, then = self._anchor or (0, time)
        return tsc + int((time - then) * self._khz * _CLOCK_MARGIN / MILLISECOND)

    def _drain(self, ring: xentrace.TraceRing) -> list[Record]:
        """Returns the ring's new records, and keeps them for `read`."""
        data, full = ring.drain()
        found = parse(data, ring.cpu)
        self._records += found
        self._overrun += found[-1:] if full else []
        return found

    def _rings_move(self) -> bool:
        """Xen does not tell whether it is tracing."""
        before = [ring.indexes for ring in self._rings]
        self._clock.sleep_until(self._clock.now() + _WATCH_TIME)
        return before != [ring.indexes for ring in self._rings]

    def _allocate(self) -> None:
        try:
            trace_op(self._xen, TraceOp.SET_SIZE, size=_RING_PAGES)
        except HypercallError as error:
            if error.errno != errno.ENOMEM:
                raise
            raise TraceUnavailableError("Xen has no free memory for trace buffers") from None
        self._rings = xentrace.map_rings(self._xen)
