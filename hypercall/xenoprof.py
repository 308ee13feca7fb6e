"""xenoprof: Xen samples whichever vCPU is running when a hardware counter overflows.

Its state is host-wide, has no owner and outlives the process that set it up.
"""

import errno
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from enum import IntEnum
from typing import Any, NamedTuple

from construct import Bytes, Int8ul, Int16ul, Int32sl, Int32ul, Int64ul

from hypercall.c_struct import Layout
from hypercall.layouts import DOMID_SELF, PAGE_SIZE, Op
from hypercall.xen import HypercallError, Xen

MAX_DOMAINS = 25
MODE_XEN = 2
# Xen cuts this down to what fits in 32 pages.
_MAX_SAMPLES = 1 << 20


class OprofOp(IntEnum):
    INIT = 0
    RESET_ACTIVE_LIST = 1
    RESET_PASSIVE_LIST = 2
    SET_ACTIVE = 3
    SET_PASSIVE = 4
    RESERVE_COUNTERS = 5
    COUNTER = 6
    SETUP_EVENTS = 7
    ENABLE_VIRQ = 8
    START = 9
    STOP = 10
    DISABLE_VIRQ = 11
    RELEASE_COUNTERS = 12
    SHUTDOWN = 13
    GET_BUFFER = 14
    SET_BACKTRACE = 15
    GET_IBS_CAPS = 16


INIT = Layout(
    "struct xenoprof_init",
    72,
    num_events=(0, Int32sl),
    is_primary=(4, Int32sl),
    cpu_type=(8, Bytes(64)),
)
GET_BUFFER = Layout(
    "struct xenoprof_get_buffer",
    24,
    max_samples=(0, Int32sl),
    nbuf=(4, Int32sl),
    bufsize=(8, Int32sl),
    buf_gmaddr=(16, Int64ul),
)
PASSIVE = Layout(
    "struct xenoprof_passive",
    24,
    domain_id=(0, Int16ul),
    max_samples=(4, Int32sl),
    nbuf=(8, Int32sl),
    bufsize=(12, Int32sl),
    buf_gmaddr=(16, Int64ul),
)
COUNTER = Layout(
    "struct xenoprof_counter",
    48,
    ind=(0, Int32ul),
    count=(8, Int64ul),
    enabled=(16, Int32ul),
    event=(20, Int32ul),
    kernel=(28, Int32ul),
    user=(32, Int32ul),
    unit_mask=(40, Int64ul),
)
# Its size includes the first entry.
SAMPLE_RING = Layout(
    "struct xenoprof_buf",
    64,
    event_head=(0, Int32ul),
    event_tail=(4, Int32ul),
    event_size=(8, Int32ul),
    vcpu_id=(12, Int32ul),
    lost_samples=(40, Int64ul),
)
ENTRY = Layout("struct event_log", 16, eip=(0, Int64ul), mode=(8, Int8ul), event=(9, Int8ul))
ENTRIES_OFFSET = SAMPLE_RING.size - ENTRY.size
_ENTRY = struct.Struct("<QBB6x")

# From any state, this leaves no NMIs firing, no page shared and no domain referred to.
_TEARDOWN = (
    OprofOp.STOP,
    OprofOp.DISABLE_VIRQ,
    OprofOp.RELEASE_COUNTERS,
    OprofOp.RESET_PASSIVE_LIST,
    OprofOp.SHUTDOWN,
)


class CounterConfig(NamedTuple):
    code: int
    """The unit mask in bits 8 to 15, and the event in bits 0 to 7."""
    period: int


class SampleRing:
    """One vCPU's samples. Xen moves the head, and we move the tail."""

    def __init__(self, view: memoryview) -> None:
        header = SAMPLE_RING.parse(view)
        self.vcpu: int = header.vcpu_id
        self._indexes = view[:8].cast("I")
        self._lost = view[SAMPLE_RING.offset("lost_samples") : ENTRIES_OFFSET].cast("Q")
        self._lost_before = self._lost[0]  # it keeps counting from one run to the next
        self._entries = view[ENTRIES_OFFSET : ENTRIES_OFFSET + header.event_size * ENTRY.size]

    def drain(self) -> tuple[list[tuple[int, int, int]], int]:
        """The new samples as (address, mode, counter), and how many more did not fit."""
        head, tail = self._indexes[0], self._indexes[1]
        start, end = tail * ENTRY.size, head * ENTRY.size
        entries = self._entries
        parts = [entries[start:end]] if start <= end else [entries[start:], entries[:end]]
        samples = list(_ENTRY.iter_unpack(b"".join(parts)))
        self._indexes[1] = head
        lost = self._lost[0] - self._lost_before
        self._lost_before += lost
        return samples, lost


def in_use(xen: Xen) -> bool:
    """Whether anyone has set xenoprof up. Changes nothing; fails with ENOSYS if Xen has none."""
    # Only the primary profiler, which dom0 is from `init` to `shutdown`, may ask this.
    return _call_if_allowed(xen, OprofOp.GET_IBS_CAPS)


def tear_down(xen: Xen) -> None:
    """Unmap the rings first: Xen frees those of a dead guest here, mapped or not."""
    for op in _TEARDOWN:
        _call_if_allowed(xen, op)


class Profiler:
    """One run: add the domains, then start. After that, or any error, `unmap` and `tear_down`."""

    def __init__(self, xen: Xen) -> None:
        """Fails with ENODEV on a CPU that xenoprof does not know."""
        self._xen = xen
        self._unmap = ExitStack()
        self.unmap = self._unmap.close
        answer = self._call_with_struct(OprofOp.INIT, INIT)
        self.counters: int = answer.num_events
        self.cpu_type: str = answer.cpu_type.partition(b"\0")[0].decode()

    def add_domain(self, domain_id: int) -> list[SampleRing]:
        """Fails with EINVAL if the domain has gone."""
        answer = self._call_with_struct(
            OprofOp.SET_PASSIVE, PASSIVE, domain_id=domain_id, max_samples=_MAX_SAMPLES
        )
        first, size = answer.buf_gmaddr // PAGE_SIZE, answer.bufsize
        frames = range(first, first + -(-answer.nbuf * size // PAGE_SIZE))
        region = self._xen.transport.map_frames(DOMID_SELF, frames, writable=True)
        self._unmap.callback(region.close)
        return [SampleRing(region.view[index * size :]) for index in range(answer.nbuf)]

    def start(self, counters: Sequence[CounterConfig]) -> None:
        """Fails with EBUSY if vPMU or the NMI watchdog has the counters."""
        # Xen insists on an active domain with a buffer. It takes the buffer back only from a domain
        # on the active list, so the list comes first, in case we die between the two calls.
        with self._xen.buffer(2, bytes(2)) as dom0:
            _call(self._xen, OprofOp.SET_ACTIVE, dom0.address)
        self._call_with_struct(OprofOp.GET_BUFFER, GET_BUFFER, max_samples=2)
        _call(self._xen, OprofOp.RESERVE_COUNTERS)
        for index, (code, period) in enumerate(counters):
            event = {"event": code & 0xFF, "unit_mask": code >> 8, "count": period}
            self._call_with_struct(
                OprofOp.COUNTER, COUNTER, ind=index, enabled=1, kernel=1, user=1, **event
            )
        # Xen remembers how an earlier run set them.
        for index in range(len(counters), self.counters):
            self._call_with_struct(OprofOp.COUNTER, COUNTER, ind=index)
        for op in (OprofOp.SETUP_EVENTS, OprofOp.ENABLE_VIRQ, OprofOp.START):
            _call(self._xen, op)

    def stop(self) -> None:
        """The rings can still be drained."""
        _call_if_allowed(self._xen, OprofOp.STOP)

    def _call_with_struct(self, op: OprofOp, layout: Layout, **fields: int) -> Any:
        with self._xen.buffer(layout.size, layout.build(**fields)) as argument:
            _call(self._xen, op, argument.address)
            return layout.parse(argument.view)


def _call(xen: Xen, op: OprofOp, pointer: int = 0) -> None:
    xen.call(f"xenoprof's {op.name.lower()}", Op.XENOPROF_OP, op, pointer)


def _call_if_allowed(xen: Xen, op: OprofOp) -> bool:
    """False if the op does not apply in the present state."""
    try:
        _call(xen, op)
    except HypercallError as error:
        if error.errno != errno.EPERM:
            raise
        return False
    return True
