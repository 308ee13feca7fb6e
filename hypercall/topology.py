"""Which physical CPUs Xen schedules as one, as it does under `sched-gran=core` or `socket`."""

import errno
from collections.abc import Iterator

from construct import Int32ul, Int64ul

from hypercall.c_struct import Layout
from hypercall.layouts import MULTICALL_ENTRY, Op, Sysctl
from hypercall.xen import HypercallError, Xen

POOL_INFO = 3
HYPFS_READ = 1
HYPFS_HEADER_SIZE = 12
POOL_OP = Layout(
    "struct xen_sysctl_cpupool_op",
    40,
    op=(0, Int32ul),
    cpupool_id=(4, Int32ul),
    cpumap__bitmap=(24, Int64ul),
    cpumap__nr_bits=(32, Int32ul),
)
TOPOLOGY_REQUEST = Layout(
    "struct xen_sysctl_cputopoinfo", 16, num_cpus=(0, Int32ul), cputopo=(8, Int64ul)
)
CPU_PLACE = Layout("struct xen_sysctl_cputopo", 12, core=(0, Int32ul), socket=(4, Int32ul))

_HYPFS_ANSWER_SIZE = 64


def scheduling_groups(xen: Xen) -> dict[int, list[int]]:
    """For each CPU that is scheduled along with others, all of that group in rising order."""
    groups: dict[int, list[int]] = {}
    count = xen.physinfo().max_cpu_id + 1
    for pool, cpus in _pools(xen, count):
        granularity = _read_hypfs(xen, f"/cpupool/{pool}/sched-gran")
        if granularity in (b"core", b"socket"):
            places = _places(xen, count, by_core=granularity == b"core")
            groups |= {cpu: [each for each in cpus if places[each] == places[cpu]] for cpu in cpus}
    return groups


def _pools(xen: Xen, count: int) -> Iterator[tuple[int, list[int]]]:
    """The id and the CPUs of each CPU pool. Xen answers for the next pool if one is missing."""
    pool, size = -1, -(-count // 8)
    with xen.buffer(size) as bitmap:
        while True:
            request = POOL_OP.build(
                op=POOL_INFO,
                cpupool_id=pool + 1,
                cpumap__bitmap=bitmap.address,
                cpumap__nr_bits=count,
            )
            try:
                pool = POOL_OP.parse(xen.sysctl(Sysctl.CPUPOOL_OP, request)).cpupool_id
            except HypercallError as error:
                if error.errno != errno.ENOENT:
                    raise
                return
            bits = int.from_bytes(bitmap.view[:size], "little")
            yield pool, [cpu for cpu in range(count) if bits >> cpu & 1]


def _read_hypfs(xen: Xen, path: str) -> bytes | None:
    """A short text from Xen's own file system. A Xen may be built without it, or lack the path."""
    name = path.encode() + b"\0"
    with xen.buffer(len(name), name) as request, xen.buffer(_HYPFS_ANSWER_SIZE) as answer:
        # Only in a multicall can the transport pass more than two arguments.
        arguments = [HYPFS_READ, request.address, len(name), answer.address, _HYPFS_ANSWER_SIZE, 0]
        entry = MULTICALL_ENTRY.build(op=Op.HYPFS_OP, args=arguments)
        with xen.buffer(len(entry), entry) as call:
            xen.call(f"to read {path}", Op.MULTICALL, call.address, 1)
            if MULTICALL_ENTRY.parse(call.view).result:
                return None
        return bytes(answer.view[HYPFS_HEADER_SIZE:_HYPFS_ANSWER_SIZE]).partition(b"\0")[0]


def _places(xen: Xen, count: int, by_core: bool) -> list[tuple[int, int]]:
    with xen.buffer(count * CPU_PLACE.size) as table:
        request = TOPOLOGY_REQUEST.build(num_cpus=count, cputopo=table.address)
        xen.sysctl(Sysctl.CPUTOPOINFO, request)
        places = [CPU_PLACE.parse(table.view[cpu * CPU_PLACE.size :]) for cpu in range(count)]
    return [(place.socket, place.core if by_core else 0) for place in places]
