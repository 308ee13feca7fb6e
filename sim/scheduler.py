"""Virtual time, and which vCPU runs on which physical CPU."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from random import Random

from hypercall.layouts import DOMID_IDLE
from hypercall.xentrace_records import Runstate
from sim.credit import RATE_LIMIT, Policy
from sim.domain import SimulatedDomain, Vcpu
from sim.machine.requests import Request, SlowHypercall

DOM0_CPU = 0
# A timer may fire this late.
_TIMER_SLOP = 50_000
# Varying the speed keeps a steady sampler from falling into step with a guest's loop.
_SPEED_SPREAD = 0.2

Listener = Callable[[Vcpu, Runstate, Runstate], None]
"""Told of each change of state, old then new. They are equal when a vCPU keeps its CPU."""


class Scheduler:
    """dom0 has CPU 0 to itself. Guests share the others through one queue."""

    def __init__(
        self, cpus: int, policy: Policy, random: Random, on_request: Callable[[Vcpu, Request], None]
    ) -> None:
        self.now = 0
        self.policy = policy
        self.listeners: list[Listener] = []
        self.idle = SimulatedDomain(DOMID_IDLE, "idle")
        self.dom0 = SimulatedDomain(0, "Domain-0")
        for cpu in range(cpus):
            self.idle.vcpus.append(Vcpu(self.idle, cpu, cpu, frozenset([cpu]), online=True))
        self.dom0.vcpus.append(Vcpu(self.dom0, 0, DOM0_CPU, frozenset([DOM0_CPU]), online=True))
        self.current = [*self.dom0.vcpus, *self.idle.vcpus[1:]]
        self.idle.vcpus[DOM0_CPU].state = Runstate.RUNNABLE
        for vcpu in self.current:
            vcpu.state = Runstate.RUNNING
        self._random = random
        self._on_request = on_request
        self._slice_ends: dict[int, int] = {}
        """By CPU, for those that run a guest."""
        self._charged_until = 0
        self._queue: list[Vcpu] = []
        self._timers: list[tuple[int, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def at(self, time: int, action: Callable[[], object]) -> None:
        heapq.heappush(self._timers, (time, next(self._order), action))

    def run_until(self, deadline: int) -> None:
        while True:
            horizon = min([deadline, *self._slice_ends.values()])
            if self._timers:
                horizon = min(horizon, self._timers[0][0])
            requester = self._advance(max(horizon, self.now))
            if requester is not None and requester.request is not None:
                request, requester.request = requester.request, None
                self._on_request(requester, request)
                continue
            while self._timers and self._timers[0][0] <= self.now:
                heapq.heappop(self._timers)[2]()
            for cpu in [cpu for cpu, end in self._slice_ends.items() if end <= self.now]:
                self._reschedule(cpu)
            if self.now >= deadline:
                self._notify(self.current[DOM0_CPU], Runstate.RUNNING)
                return

    def update(self, vcpu: Vcpu) -> None:
        """Act on a change to whether, or where, this vCPU may run."""
        wanted = _state_off_cpu(vcpu)
        if vcpu.state is Runstate.RUNNING:
            if wanted is not Runstate.RUNNABLE:
                self._reschedule(vcpu.cpu)
            return
        if vcpu.state is Runstate.RUNNABLE:
            self._queue.remove(vcpu)
        if vcpu.state is not wanted:
            self._enter(vcpu, wanted)
        if wanted is Runstate.RUNNABLE:
            self.policy.wake(vcpu)
            self._enqueue(vcpu)

    def interrupt(self, vcpu: Vcpu) -> None:
        """Pause a vCPU for a moment, as Xen does to read or to move it."""
        if vcpu.state in (Runstate.RUNNING, Runstate.RUNNABLE):
            for online in (False, True):
                vcpu.online = online
                self.update(vcpu)

    @contextmanager
    def visit(self, visitor: Vcpu) -> Iterator[None]:
        """Give a sleeping vCPU of dom0 its CPU for a moment, in which only the clock may move."""
        host = self.current[visitor.cpu]
        self._enter(visitor, Runstate.RUNNABLE)
        self._enter(host, Runstate.RUNNABLE)
        self.current[visitor.cpu] = visitor
        self._enter(visitor, Runstate.RUNNING)
        yield
        self._enter(visitor, Runstate.BLOCKED)
        self.current[visitor.cpu] = host
        self._enter(host, Runstate.RUNNING)

    def _advance(self, horizon: int) -> Vcpu | None:
        """Move time to the horizon, or to the first request before it. Returns who made that."""
        requester = None
        for cpu in self._slice_ends:
            vcpu = self.current[cpu]
            offset = vcpu.since - vcpu.times[Runstate.RUNNING]  # time minus CPU time
            self._execute(vcpu, horizon - offset)
            if vcpu.request is not None and vcpu.emulated + offset <= horizon:
                requester, horizon = vcpu, max(vcpu.emulated + offset, self.now)
        self.now = horizon
        return requester

    def _execute(self, vcpu: Vcpu, cpu_time: int) -> None:
        machine, config = vcpu.domain.machine, vcpu.domain.config
        assert machine and config
        while vcpu.request is None and vcpu.emulated < cpu_time:
            speed = config.speed / 1000 * (1 + _SPEED_SPREAD * (self._random.random() - 0.5))
            budget = int((cpu_time - vcpu.emulated) * speed) + 1
            done, request = machine.run(budget, vcpu.number)
            vcpu.emulated += int(done / speed) + 1
            if isinstance(request, SlowHypercall):
                vcpu.emulated = vcpu.hypercall_ends_at = vcpu.emulated + request.nanoseconds
            else:
                vcpu.request = request

    def _enqueue(self, vcpu: Vcpu) -> None:
        """Queue a runnable vCPU, and find it an idle CPU or one whose guest ranks lower."""
        self._queue.append(vcpu)
        allowed = sorted(vcpu.affinity)
        if idle := [cpu for cpu in allowed if cpu not in self._slice_ends]:
            self._reschedule(vcpu.cpu if vcpu.cpu in idle else self._random.choice(idle))
            return
        self._charge()
        guests = [self.current[cpu] for cpu in allowed]
        if not self.policy.remembers_wakes:
            guests = [guest for guest in guests if self.now - guest.since >= RATE_LIMIT]
        victim = min(guests, key=self.policy.rank, default=vcpu)
        if self.policy.rank(victim) < self.policy.rank(vcpu):
            earliest = max(self.now, victim.since + RATE_LIMIT)
            self._slice_ends[victim.cpu] = min(self._slice_ends[victim.cpu], earliest)

    def _charge(self) -> None:
        for cpu in self._slice_ends:
            self.policy.charge(self.current[cpu], self._charged_until, self.now)
        self._charged_until = self.now

    def _reschedule(self, cpu: int) -> None:
        self._charge()
        previous, idle = self.current[cpu], self.idle.vcpus[cpu]
        next_state = _state_off_cpu(previous)
        runnable = previous is not idle and next_state is Runstate.RUNNABLE
        candidates = [vcpu for vcpu in self._queue if cpu in vcpu.affinity]
        if runnable and cpu in previous.affinity:
            candidates.insert(0 if self.policy.wins_ties else len(candidates), previous)
        chosen = max(candidates, key=self.policy.rank, default=idle)
        if chosen is idle:
            self._slice_ends.pop(cpu, None)
        else:
            turn = self.policy.turn(chosen, [vcpu for vcpu in self._queue if vcpu is not chosen])
            self._slice_ends[cpu] = self.now + turn + self._random.randrange(_TIMER_SLOP)
        if chosen is previous:
            self._notify(previous, Runstate.RUNNING)
            return
        self._enter(previous, next_state)
        if chosen is not idle:
            self._queue.remove(chosen)
        self.current[cpu], chosen.cpu = chosen, cpu
        self._enter(chosen, Runstate.RUNNING)
        if runnable:
            self._enqueue(previous)

    def _enter(self, vcpu: Vcpu, state: Runstate) -> None:
        old = vcpu.state
        vcpu.times[old] += self.now - vcpu.since
        vcpu.state, vcpu.since = state, self.now
        self._notify(vcpu, old)

    def _notify(self, vcpu: Vcpu, old: Runstate) -> None:
        for listener in self.listeners:
            listener(vcpu, old, vcpu.state)


def _state_off_cpu(vcpu: Vcpu) -> Runstate:
    """Its state when it has no CPU. As in Xen, a paused vCPU that is blocked counts as blocked."""
    if vcpu.blocked:
        return Runstate.BLOCKED
    return Runstate.RUNNABLE if vcpu.online and not vcpu.domain.stopped else Runstate.OFFLINE
