"""The host's one socket, its one CPU pool, and how large a group of CPUs that schedules as one."""

import errno

from hypercall import topology
from sim.errors import Refusal
from sim.structs import cleared_struct_at, copy_in, copy_out, struct_at

_THREADS_PER_CORE = 2


class Topology:
    """The granularity changes the trace, but not who runs when.

    Xen runs a guest's vCPU n on CPU n of a group, so pin it there.
    """

    def __init__(self, cpus: int) -> None:
        self.granularity = "cpu"
        self.has_hypfs = True
        self._cpus = cpus

    def group_of(self, cpu: int) -> range:
        size = {"cpu": 1, "core": _THREADS_PER_CORE, "socket": self._cpus}[self.granularity]
        return range(cpu - cpu % size, cpu - cpu % size + size)

    def describe_cpus(self, body: int) -> None:
        call = struct_at(topology.TOPOLOGY_REQUEST, body)
        call.num_cpus = min(call.num_cpus, self._cpus)
        for cpu in range(call.num_cpus):
            address = call.cputopo + cpu * topology.CPU_PLACE.size
            cleared_struct_at(topology.CPU_PLACE, address).core = cpu // _THREADS_PER_CORE

    def describe_pool(self, body: int) -> None:
        call = struct_at(topology.POOL_OP, body)
        if call.op != topology.POOL_INFO:
            raise Refusal(errno.ENOSYS)
        if call.cpupool_id:
            raise Refusal(errno.ENOENT)
        count = min(call.cpumap__nr_bits, self._cpus)
        copy_out(call.cpumap__bitmap, (2**count - 1).to_bytes(-(-count // 8), "little"))

    def hypfs(self, command: int, path: int, length: int, answer: int, size: int) -> int:
        if not self.has_hypfs:
            return -errno.ENOSYS
        if (command, copy_in(path, length)) != (topology.HYPFS_READ, b"/cpupool/0/sched-gran\0"):
            return -errno.ENOENT
        content = bytes(topology.HYPFS_HEADER_SIZE) + self.granularity.encode() + b"\0"
        if size < len(content):
            return -errno.ENOBUFS
        copy_out(answer, content)
        return 0
