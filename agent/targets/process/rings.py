"""The buffers, one for each CPU, in which the kernel leaves the records of perf events."""

import errno
import fcntl
import mmap
import os
import struct
from collections.abc import Iterable
from contextlib import suppress

from agent.base.units import SECOND
from agent.targets.process.perf_events import STACK_COPY_SIZE, Flag, open_timer

LOST, COMM, EXIT, FORK, SAMPLE, MMAP2 = 2, 3, 4, 7, 9, 10

Record = tuple[int, int, bytes]
"""Its time, its kind and all of it."""

_HEADER = struct.Struct("<I2xH")
_TIME = struct.Struct("<Q")
_SAMPLE_TIME_AT = 16
_HEAD, _TAIL = 128, 129  # in words, in the first page
_SET_OUTPUT = 0x2405
# What any user may lock for each CPU.
_SMALLEST = 512 << 10
_LARGEST_TOTAL = 128 << 20
_ROOM_TIME = SECOND // 4


class Ring:
    def __init__(self, cpu: int, descriptor: int, size: int) -> None:
        self.cpu = cpu
        self.descriptor = descriptor
        try:
            buffer = mmap.mmap(descriptor, mmap.PAGESIZE + size)
        except PermissionError:
            buffer = mmap.mmap(descriptor, mmap.PAGESIZE + _SMALLEST)
        self._control = memoryview(buffer)[: mmap.PAGESIZE].cast("Q")
        self._data = memoryview(buffer)[mmap.PAGESIZE :]
        self.samples = len(self._data) // STACK_COPY_SIZE
        """About how many it has room for."""

    def take(self) -> list[Record]:
        data, records = self._data, []
        position, head = self._control[_TAIL], self._control[_HEAD]
        while position < head:
            start = position % len(data)
            kind, size = _HEADER.unpack_from(data, start)
            record = bytes(data[start : start + size])
            if len(record) < size:
                record += data[: size - len(record)]
            (time,) = _TIME.unpack_from(record, _SAMPLE_TIME_AT if kind == SAMPLE else size - 8)
            records.append((time, kind, record))
            position += size
        self._control[_TAIL] = position
        return records


def open_rings(threads: Iterable[int], period: int, flags: Flag) -> list[Ring]:
    """Samples these threads on each CPU. The events last as long as this process does."""
    cpus = range(os.sysconf("SC_NPROCESSORS_CONF"))
    wanted = min(_ROOM_TIME // period * STACK_COPY_SIZE, _LARGEST_TOTAL // len(cpus))
    size = max(1 << max(wanted - 1, 1).bit_length(), _SMALLEST)
    rings: dict[int, Ring] = {}
    for thread in threads:
        with suppress(ProcessLookupError):
            for cpu in cpus:
                try:
                    descriptor = open_timer(thread, cpu, period, flags | Flag.CHANGES, wakes=True)
                except OSError as error:
                    if error.errno == errno.ENODEV:  # The CPU is offline.
                        continue
                    raise
                if cpu in rings:
                    fcntl.ioctl(descriptor, _SET_OUTPUT, rings[cpu].descriptor)
                else:
                    rings[cpu] = Ring(cpu, descriptor, size)
    return list(rings.values())
