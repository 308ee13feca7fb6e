"""Reads counters of dom0's CPUs with perf_event_open."""

import fcntl
import os
import struct
from collections.abc import Sequence

from agent.base import syscalls
from agent.base.errors import AgentError

_ANY_PROCESS, _NO_GROUP = -1, -1
_DISABLED = 1 << 0
# A pinned event is never multiplexed: it counts all the time, or fails.
# `exclude_guest` stays clear, since on AMD it would leave out exactly what we are after.
_PINNED = 1 << 2
# One read then gives the number of events and all their values, for one visit to the CPU.
_FORMAT_GROUP = 1 << 3
# The first version of struct perf_event_attr: type, size, config, two unused fields, the read
# format and flags.
_ATTRIBUTES = struct.Struct("<IIQ16xQQ16x")


class CpuCounters:
    """Counts events on one of Linux's CPUs. `selectors` are perf's types and configs."""

    def __init__(self, cpu: int, selectors: Sequence[tuple[int, int]]) -> None:
        self._descriptors: list[int] = []
        try:
            for kind, config in selectors:
                leader = self._descriptors[0] if self._descriptors else _NO_GROUP
                self._descriptors.append(_open(cpu, kind, config, leader))
            # An event that joins a running group may not count until the group is next started.
            fcntl.ioctl(self._descriptors[0], syscalls.PERF_ENABLE)
        except OSError:
            self.close()
            raise

    def read(self) -> tuple[int, ...]:
        values = os.read(self._descriptors[0], 8 + 8 * len(self._descriptors))
        if not values:
            raise AgentError(
                "the CPU has too few free counters for these events. Ask for fewer, stop any perf, "
                "or free one with `sysctl kernel.nmi_watchdog=0`"
            )
        return tuple(memoryview(values).cast("Q")[1:])

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


def _open(cpu: int, kind: int, config: int, leader: int) -> int:
    # Linux lets only the leader be pinned.
    flags = _PINNED | _DISABLED if leader == _NO_GROUP else 0
    attributes = _ATTRIBUTES.pack(kind, _ATTRIBUTES.size, config, _FORMAT_GROUP, flags)
    return syscalls.perf_event_open(attributes, _ANY_PROCESS, cpu, leader)
