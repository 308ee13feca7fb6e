"""Xen's trace buffers: one ring for each physical CPU, with one reader for the whole host."""

import struct
from enum import IntEnum
from typing import Any

from construct import Int16ul, Int32ul, Int64ul

from hypercall.c_struct import Layout
from hypercall.layouts import DOMID_XEN, PAGE_SIZE, Sysctl
from hypercall.transport import SharedRegion
from hypercall.xen import Xen

SCHEDULER_EVENTS = 0x00021000  # TRC_SCHED_MIN
# Xen drops a record unless it fits together with a record of the loss and padding for both.
_NEARLY_FULL = 128


class TraceOp(IntEnum):
    GET_INFO = 0
    SET_CPU_MASK = 1
    SET_EVT_MASK = 2
    SET_SIZE = 3
    ENABLE = 4
    DISABLE = 5


TBUF_OP = Layout(
    "struct xen_sysctl_tbuf_op",
    48,
    cmd=(0, Int32ul),
    cpu_mask__bitmap=(8, Int64ul),
    cpu_mask__nr_bits=(16, Int32ul),
    evt_mask=(24, Int32ul),
    buffer_mfn=(32, Int64ul),
    size=(40, Int32ul),
)
# Then, for each CPU, a u16: the index of the 32-bit word at which its list of frames starts.
TRACE_INFO = Layout("struct t_info", 2, tbuf_size=(0, Int16ul))
RING_HEADER = Layout("struct t_buf", 8, cons=(0, Int32ul), prod=(4, Int32ul))


def trace_op(xen: Xen, command: TraceOp, **fields: int) -> Any:
    """Fails with ENOSYS on a Xen that was built without trace buffers."""
    return TBUF_OP.parse(xen.sysctl(Sysctl.TBUF_OP, TBUF_OP.build(cmd=command, **fields)))


def trace_all_cpus(xen: Xen) -> None:
    count = xen.physinfo().max_cpu_id + 1
    bitmap = ((1 << count) - 1).to_bytes(-(-count // 8), "little")
    with xen.buffer(len(bitmap), bitmap) as mask:
        trace_op(xen, TraceOp.SET_CPU_MASK, cpu_mask__bitmap=mask.address, cpu_mask__nr_bits=count)


def stop_tracing(xen: Xen, event_mask: int) -> None:
    trace_op(xen, TraceOp.DISABLE)
    trace_op(xen, TraceOp.SET_EVT_MASK, evt_mask=event_mask)


class TraceRing:
    """Both indexes count bytes modulo twice the size, which tells a full ring from an empty one."""

    def __init__(self, cpu: int, region: SharedRegion) -> None:
        self.cpu = cpu
        self.close = region.close
        self._indexes = region.view[: RING_HEADER.size].cast("I")
        self._data = region.view[RING_HEADER.size :]

    @property
    def indexes(self) -> tuple[int, int]:
        """The consumer's, then the producer's."""
        return self._indexes[0], self._indexes[1]

    def drain(self) -> tuple[bytes, bool]:
        """Take all records. Also says if the ring was so full that Xen may have dropped some."""
        size = len(self._data)
        consumed, produced = self.indexes
        start, length = consumed % size, (produced - consumed) % (2 * size)
        data = bytes(self._data[start : start + length])
        data += self._data[: length - len(data)]
        self._indexes[0] = produced
        return data, length > size - _NEARLY_FULL


def map_rings(xen: Xen) -> list[TraceRing]:
    """The rings of all CPUs that were online when the buffers were allocated; none before that."""
    info = trace_op(xen, TraceOp.GET_INFO)
    if not info.buffer_mfn:
        return []
    frames = range(info.buffer_mfn, info.buffer_mfn + info.size // PAGE_SIZE)
    region = xen.transport.map_frames(DOMID_XEN, frames)
    directory = bytes(region.view)
    region.close()
    pages = TRACE_INFO.parse(directory).tbuf_size
    lists = struct.unpack_from(f"<{xen.physinfo().max_cpu_id + 1}H", directory, TRACE_INFO.size)
    rings = []
    for cpu, word in enumerate(lists):
        if word:
            ring_frames = struct.unpack_from(f"<{pages}I", directory, 4 * word)
            rings.append(
                TraceRing(cpu, xen.transport.map_frames(DOMID_XEN, ring_frames, writable=True))
            )
    return rings
