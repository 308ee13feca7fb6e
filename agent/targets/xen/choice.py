# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Chooses which vCPUs to read at a poll, and which of those readings are samples.

A vCPU that runs at a random moment always gives a fair sample, but if it has rivals, only a few
ticks are *granted* a pause. One that waits gives a free sample, if it is steady.
"""

from typing import TYPE_CHECKING

import cython

from agent.base.units import SECOND
from agent.sampling.records import RecordKind, Sharing
from agent.targets.xen.contention import Contention

if TYPE_CHECKING:
    from cython.cimports.agent.sampling.target import ThreadStatus
    from cython.cimports.hypercall.pause import VcpuState

_ON_CPU = cython.declare(cython.int, RecordKind.ON_CPU)
_WAITING = cython.declare(cython.int, RecordKind.WAITING)
_IDLE = cython.declare(cython.int, RecordKind.IDLE)
_PASSED = cython.declare(cython.int, RecordKind.PASSED)
_ALONE = cython.declare(cython.int, Sharing.ALONE)
_WITH_DOM0 = cython.declare(cython.int, Sharing.WITH_DOM0)
_WITH_RIVALS = cython.declare(cython.int, Sharing.WITH_RIVALS)

# A pause sets a running vCPU back by up to 6 ms on average, and it would have run for its share of
# that. So this many pauses a second, divided by that share, cost it under 1% of a CPU.
_PAUSES = cython.declare(cython.double, 1.25 / SECOND)
# A free sample puts off the next grant by this many grants.
_WORTH_OF_A_FREE_SAMPLE = cython.declare(cython.double, 2)
# The fractions of its multiples spread evenly between 0 and 1.
_GOLDEN_RATIO = cython.declare(cython.double, (1 + 5**0.5) / 2)


class Choice:
    """Call `observe` for each vCPU, `grant` if it is a tick, and then `choose` for each."""

    def __init__(self, vcpus: int, boosts: bool) -> None:
        self._vcpus = [Contention(boosts) for _ in range(vcpus)]
        self._grants = self._fraction = 0.0

    def of(self, index: cython.int) -> Contention:
        contention: Contention = self._vcpus[index]
        return contention

    def observe(
        self, index: cython.int, now: cython.longlong, vcpu: VcpuState, is_tick: cython.bint
    ) -> None:
        self._now, self._granted = now, False
        if vcpu.online:
            self.of(index).observe(now, vcpu, is_tick)
        else:
            self.of(index).forget()

    def grant(self, period: cython.longlong, may_cost: cython.bint) -> cython.int:
        """Decide whether this tick may pause running vCPUs. Returns a `Sharing`.

        It counts ticks, since the first one to find a vCPU running would favour a burst's start.
        """
        contention: Contention
        sharing: cython.int = _ALONE
        part: cython.double = 1
        for contention in self._vcpus:
            if contention.is_displaced():
                sharing = max(sharing, _WITH_DOM0)
            elif contention.contended:
                sharing = _WITH_RIVALS
                part = min(part, _PAUSES * period / max(contention.share**2, 1e-6))
        self._sparing = sharing == _WITH_RIVALS and not may_cost
        self._grants = self._grants + part if self._sparing else 1
        self._granted = self._grants >= 1
        if self._granted:
            self._grants -= self._next_gap() if self._sparing else 1
        return sharing

    def choose(
        self, index: cython.int, vcpu: VcpuState, status: cython.pointer[ThreadStatus]
    ) -> None:
        contention: Contention = self.of(index)
        status.state, status.wanted = _WAITING, False
        if vcpu.running:
            status.state, status.wanted = _PASSED, self._granted
        elif vcpu.blocked and vcpu.online:
            status.state = _IDLE
        elif contention.waiting:
            if self._sparing and contention.is_steady():
                status.state = _PASSED
            status.wanted = self._wants_waiting(contention)

    def is_sample(
        self, index: cython.int, vcpu: VcpuState, at_halt: cython.bint, at_call: cython.bint
    ) -> cython.bint:
        """Judge a vCPU by its state as the pause began, and by the instruction that it is behind.

        A hypercall can cost it its CPU, by yielding or by waking a rival.
        """
        contention: Contention = self.of(index)
        fair: cython.bint = self._granted
        if vcpu.running or vcpu.blocked or at_halt:
            contention.excuse_wait()
        if not vcpu.running:
            # Of a steady vCPU even a hypercall counts, or their time would be missing.
            fair = not at_call if contention.is_displaced() else contention.is_steady()
            fair = fair and contention.has_moved() and not (vcpu.blocked or at_halt)
            if fair and len(self._vcpus) == 1:
                self._grants = -_WORTH_OF_A_FREE_SAMPLE
        contention.note_read(vcpu, at_halt or (at_call and not vcpu.running))
        return fair

    def next_look(self) -> cython.longlong:
        contention: Contention
        first: cython.longlong = 0
        for contention in self._vcpus:
            look: cython.longlong = contention.next_look()
            if look and (look < first or not first):
                first = look
        return first

    def _next_gap(self) -> cython.double:
        """In grants, and 1 on average.

        A pause shifts the guest's turns, so after even gaps the next sample would tend to find a
        regular guest at the same point of its work.
        """
        self._fraction = (self._fraction + _GOLDEN_RATIO) % 1
        return 0.5 + self._fraction

    def _wants_waiting(self, contention: Contention) -> cython.bint:
        # A pause stops the domain's other vCPUs too.
        affordable: cython.bint = self._granted or len(self._vcpus) == 1
        if affordable and contention.overdue:
            return True
        # One that sleeps gives no sample here, and a pause may end its wait. It would then start
        # its work just after a tick, where no tick finds it.
        useful: cython.bint = self._granted or not contention.has_slept()
        if affordable and useful and contention.is_free_to_read(self._now):
            return True
        # If it has just woken, it may well be running by the time of the pause.
        return self._granted and not (contention.stuck or contention.waits_out_turns())
