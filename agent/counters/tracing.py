"""Runs Xen's scheduler trace, and tells how far its records are complete."""

import errno

from agent.counters import ownership
from agent.errors import AgentError
from agent.sampling.claims import Claim
from agent.units import MILLISECOND
from hypercall import xentrace
from hypercall.xen import HypercallError, Xen
from hypercall.xentrace import TraceOp, trace_op
from hypercall.xentrace_records import LOST, Record, parse

# 32,000 records for each CPU. Xen keeps this memory until it reboots.
_RING_PAGES = 128
# The xentrace tool reads its rings every 100 ms.
_WATCH_TIME = 150 * MILLISECOND
_FIRST_RECORD_TRIES = 500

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
        self._rings: list[xentrace.Ring] = []
        # The latest TSC seen, and a time on our clock that was no earlier.
        self._anchor = (0, 0)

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
            if self._anchor[0]:
                return records, complete_until
        raise TraceUnavailableError("Xen's trace stays empty")

    def read(self) -> tuple[list[Record], int]:
        """The new records, and a TSC, close to now, up to which none is still to come."""
        records, overrun = self._drain()
        now = self._clock.now()
        if records:
            self._anchor = max(records)[0], now
        tsc, then = self._anchor
        complete_until = tsc + (now - then) * self._khz // MILLISECOND
        # A ring that was read early may since have got records older than those of a later ring.
        stragglers, overrun_again = self._drain()
        # Xen reports a loss only with its next record, by when we may have settled that time.
        losses = [(last[0], last[1], LOST, complete_until) for last in overrun + overrun_again]
        return records + losses + stragglers, complete_until

    def _drain(self) -> tuple[list[Record], list[Record]]:
        """All records, and the last one of each ring that was full."""
        records: list[Record] = []
        overrun: list[Record] = []
        for ring in self._rings:
            data, full = ring.drain()
            found = parse(data, ring.cpu)
            records += found
            overrun += found[-1:] if full else []
        return records, overrun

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
