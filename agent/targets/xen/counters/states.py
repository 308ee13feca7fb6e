# cython: language_level=3
"""Adds up what a sampler's ticks find each vCPU doing.

Without a trace, Xen tells dom0 only how long a vCPU has run, and what it is doing at this moment.
So a state is taken to last from the tick that finds it until the next.
"""

import mmap
from collections import Counter
from typing import TYPE_CHECKING

import cython

from agent.recording.facts import StateTally

if TYPE_CHECKING:
    from cython.cimports.agent.targets.xen.counters.states import Watched
    from cython.cimports.hypercall.pause import VcpuState

_RUNNING = cython.declare(cython.int, -1)
_WAITING = cython.declare(cython.int, 0)
_BLOCKED = cython.declare(cython.int, 1)
_PAUSED = cython.declare(cython.int, 2)


class StateTimes:
    """The sampler observes and its parent takes, in memory that they share."""

    def __init__(self, vcpus: int) -> None:
        self._memory = mmap.mmap(-1, vcpus * cython.sizeof(Watched))
        view: cython.uchar[::1] = self._memory
        self._vcpus = cython.cast(cython.pointer[Watched], cython.address(view[0]))
        self._count = vcpus
        self._taken: Counter[int] = Counter()

    def observe(self, index: cython.int, now: cython.longlong, vcpu: VcpuState) -> None:
        """`now` must not depend on what the guest does. A paused guest's vCPUs are not `online`."""
        watched: cython.pointer[Watched] = self._vcpus + index
        if watched.polled:
            watched.elapsed += now - watched.polled
            watched.running += max(vcpu.cpu_time - watched.cpu_time, 0)
            if watched.state != _RUNNING:
                watched.found[watched.state] += now - watched.polled
        watched.polled = now
        watched.cpu_time = max(vcpu.cpu_time, watched.cpu_time)
        if vcpu.running:
            watched.state = _RUNNING
        else:
            watched.state = _BLOCKED if vcpu.blocked else _WAITING if vcpu.online else _PAUSED

    def take(self) -> Counter[int]:
        """The times since the call before, as `Tally.states` holds them."""
        totals: list[int] = []
        for index in range(self._count):
            watched: Watched = self._vcpus[index]
            totals += StateTally(watched.elapsed, watched.running, *watched.found)
        taken, self._taken = self._taken, Counter(dict(enumerate(totals)))
        return self._taken - taken
