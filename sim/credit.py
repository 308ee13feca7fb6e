"""Xen's two schedulers for shared CPUs, as far as they decide what a pause costs.

All guests have the same weight and no cap.
"""

from collections import defaultdict
from collections.abc import Sequence

from hypercall.layouts import SchedulerId
from sim.domain import Vcpu

RATE_LIMIT = 1_000_000
"""A vCPU that wants its CPU keeps it for at least this long."""


class Policy:
    """Of the vCPUs that want a CPU, the first with the highest rank gets it."""

    id: SchedulerId
    wins_ties: bool
    """Whether the vCPU that has the CPU stands ahead of the queue."""
    remembers_wakes: bool
    """Whether a vCPU that wakes within the rate limit gets the CPU when that ends."""

    def rank(self, vcpu: Vcpu) -> int:
        raise NotImplementedError

    def charge(self, vcpu: Vcpu, start: int, end: int) -> None:
        """It ran between these times."""
        raise NotImplementedError

    def wake(self, vcpu: Vcpu) -> None:
        """It was blocked or paused, which Xen does not tell apart."""

    def turn(self, vcpu: Vcpu, queue: Sequence[Vcpu]) -> int:
        """It has been chosen. Returns for how long."""
        raise NotImplementedError


class Credit2(Policy):
    """The default. Running burns credit, and all get more once nobody in the queue has any.

    A paused vCPU is not in the queue. So a rival that has spent its credit gets new credit at
    once, and the paused one loses what it had left.
    """

    id = SchedulerId.CREDIT2
    wins_ties = True
    remembers_wakes = False
    _GRANT = 10_000_000
    _CARRIED = 500_000

    def __init__(self) -> None:
        self._credits: dict[Vcpu, int] = defaultdict(lambda: self._GRANT)

    def rank(self, vcpu: Vcpu) -> int:
        return self._credits[vcpu]

    def charge(self, vcpu: Vcpu, start: int, end: int) -> None:
        self._credits[vcpu] = max(self._credits[vcpu] - (end - start), -self._GRANT)

    def turn(self, vcpu: Vcpu, queue: Sequence[Vcpu]) -> int:
        while max(map(self.rank, (vcpu, *queue))) <= 0:
            for each, credit in self._credits.items():
                self._credits[each] = min(credit, self._CARRIED) + self._GRANT
        lead = self.rank(vcpu) - max([0, *map(self.rank, queue)])
        return min(max(lead, RATE_LIMIT), self._GRANT)


class Credit1(Policy):
    """Turns of 30 ms, except that a vCPU which wakes goes first until a tick finds it running.

    Credits are left out. They bind only when all of the host's CPUs are busy.
    """

    id = SchedulerId.CREDIT
    wins_ties = False
    remembers_wakes = True
    _TURN = 30_000_000
    _TICK = 10_000_000

    def __init__(self) -> None:
        self._boosted: set[Vcpu] = set()

    def rank(self, vcpu: Vcpu) -> int:
        return vcpu in self._boosted

    def charge(self, vcpu: Vcpu, start: int, end: int) -> None:
        if start // self._TICK != end // self._TICK:
            self._boosted.discard(vcpu)

    def wake(self, vcpu: Vcpu) -> None:
        self._boosted.add(vcpu)

    def turn(self, vcpu: Vcpu, queue: Sequence[Vcpu]) -> int:
        return self._TURN
