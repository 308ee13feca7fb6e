"""The buffers, one for each CPU, in which the kernel leaves the records of perf events."""

import errno
import fcntl
import mmap
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from agent.base.syscalls import PERF_DISABLE, PERF_ENABLE, PERF_SET_OUTPUT
from agent.base.units import SECOND
from agent.targets.process.perf_events import (
    EVERY,
    STACK_COPY_SIZE,
    Flag,
    open_timer,
    waking_period,
)

LOST, COMM, EXIT, FORK, SAMPLE, MMAP2 = 2, 3, 4, 7, 9, 10

Record = tuple[int, int, bytes]
"""Its time, its kind and all of it."""

_HEADER = struct.Struct("<I2xH")
_TIME = struct.Struct("<Q")
_SAMPLE_TIME_AT = 16
_HEAD, _TAIL = 128, 129  # in words, in the first page
# What any user may lock for each CPU.
_SMALLEST = 512 << 10
_LARGEST_TOTAL = 128 << 20
_ROOM_TIME = SECOND // 4
_CPUS = os.sysconf("SC_NPROCESSORS_CONF")


class Ring:
    def __init__(self, cpu: int, descriptor: int, size: int) -> None:
        self.cpu = cpu
        self.descriptor = descriptor
        self._timers: tuple[int, int] | None = None
        try:
            buffer = mmap.mmap(descriptor, mmap.PAGESIZE + size)
        except PermissionError:
            buffer = mmap.mmap(descriptor, mmap.PAGESIZE + _SMALLEST)
        self._control = memoryview(buffer)[: mmap.PAGESIZE].cast("Q")
        self._data = memoryview(buffer)[mmap.PAGESIZE :]
        self.samples = len(self._data) // STACK_COPY_SIZE
        """About how many it has room for."""

    def add_timers(self, period: int, flags: Flag) -> None:
        """Samples the whole CPU. A timer that wakes a reader costs a second interrupt each time."""
        waking = waking_period(period, self.cpu, _CPUS)
        self._timers = (
            self.join(open_timer(EVERY, self.cpu, period, flags)),
            self.join(open_timer(EVERY, self.cpu, waking, flags | Flag.DISABLED, wakes=True)),
        )

    def join(self, descriptor: int) -> int:
        """Takes in the records of another event."""
        fcntl.ioctl(descriptor, PERF_SET_OUTPUT, self.descriptor)
        return descriptor

    @contextmanager
    def waking(self) -> Iterator[None]:
        """Within the block, each sample wakes whoever polls `descriptor`."""
        self._swap_timers()
        try:
            yield
        finally:
            self._swap_timers()

    def _swap_timers(self) -> None:
        if self._timers:
            running, spare = self._timers
            fcntl.ioctl(running, PERF_DISABLE)
            fcntl.ioctl(spare, PERF_ENABLE)
            self._timers = spare, running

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


def rings_for_cpus(period: int) -> list[Ring]:
    """Samples whatever runs. The events last as long as this process does."""
    events = _on_each_cpu(EVERY, 0, Flag.CHANGES)
    rings = [Ring(cpu, descriptor, _ring_size(period)) for cpu, descriptor in events]
    for ring in rings:
        ring.add_timers(period, Flag.NOT_IDLE)
    return rings


def rings_for_threads(threads: Iterable[int], period: int, flags: Flag) -> list[Ring]:
    """These timers always wake, since a child that is being forked could miss a switch."""
    rings: dict[int, Ring] = {}
    for thread in threads:
        with suppress(ProcessLookupError):
            for cpu, descriptor in _on_each_cpu(thread, period, flags | Flag.CHANGES):
                if cpu in rings:
                    rings[cpu].join(descriptor)
                else:
                    rings[cpu] = Ring(cpu, descriptor, _ring_size(period))
    return list(rings.values())


def _on_each_cpu(thread: int, period: int, flags: Flag) -> Iterator[tuple[int, int]]:
    for cpu in range(_CPUS):
        try:
            yield cpu, open_timer(thread, cpu, period, flags, wakes=True)
        except OSError as error:
            if error.errno != errno.ENODEV:  # The CPU is offline.
                raise


def _ring_size(period: int) -> int:
    wanted = min(_ROOM_TIME // period * STACK_COPY_SIZE, _LARGEST_TOTAL // _CPUS)
    return max(1 << max(wanted - 1, 1).bit_length(), _SMALLEST)
