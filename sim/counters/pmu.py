"""Each physical CPU's free-running counters, and each vCPU's exact share of their counts.

Counts follow from running time and a rate that varies from run to run. They are those of a guest
at full speed, and not of the few instructions that are emulated.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from random import Random

from hypercall.xentrace_records import Runstate
from sim.domain import Vcpu
from sim.scheduler import Scheduler

CPU_KHZ = 2_500_000
WIDTH = 48
EVENTS_PER_CYCLE = {
    "cycles": 1.0,
    "instructions": 1.6,
    "cache-misses": 0.002,
    "branch-misses": 0.004,
}
EVENTS = tuple(EVENTS_PER_CYCLE)

_RATE_SPREAD = 0.3
_IDLE_ACTIVITY = 0.001


@dataclass
class _Run:
    vcpu: Vcpu
    start: int
    counts: list[int]
    """The CPU's counts at the start."""
    rates: list[float]
    """Per nanosecond."""


class Pmu:
    """Counts from its creation on."""

    def __init__(self, scheduler: Scheduler, random: Random) -> None:
        self.on_run: Callable[[int], None] = lambda cpu: None
        """Told whenever a CPU's rates change."""
        self._scheduler = scheduler
        self._random = random
        self._finished: dict[Vcpu, list[int]] = defaultdict(lambda: [0] * len(EVENTS))
        # Not far from the top, so that they soon wrap.
        self._runs = [
            self._start(vcpu, [2**WIDTH - random.randrange(10**8) for _ in EVENTS])
            for vcpu in scheduler.current
        ]
        scheduler.listeners.append(self._on_state_change)

    def counts(self, cpu: int) -> list[int]:
        """As if the counters never wrapped."""
        run = self._runs[cpu]
        elapsed = self._scheduler.now - run.start
        return [
            count + int(rate * elapsed) for count, rate in zip(run.counts, run.rates, strict=True)
        ]

    def read(self, cpu: int) -> tuple[int, ...]:
        """As the hardware shows them."""
        return tuple(count % 2**WIDTH for count in self.counts(cpu))

    def truth(self, vcpu: Vcpu) -> tuple[int, ...]:
        """What was counted, on any CPU, while this vCPU ran. No real Xen can tell this."""
        run = self._runs[vcpu.cpu]
        ongoing = self._progress(vcpu.cpu) if run.vcpu is vcpu else [0] * len(EVENTS)
        return tuple(map(sum, zip(self._finished[vcpu], ongoing, strict=True)))

    def time_of(self, cpu: int, event: int, count: int) -> int:
        """When a count is reached, if the present run lasts."""
        run = self._runs[cpu]
        return run.start + ceil((count - run.counts[event]) / run.rates[event]) + 1

    def _progress(self, cpu: int) -> list[int]:
        return [
            now - then for now, then in zip(self.counts(cpu), self._runs[cpu].counts, strict=True)
        ]

    def _on_state_change(self, vcpu: Vcpu, _old: Runstate, new: Runstate) -> None:
        if new is Runstate.RUNNING:
            finished = self._finished[self._runs[vcpu.cpu].vcpu]
            for event, count in enumerate(self._progress(vcpu.cpu)):
                finished[event] += count
            self._runs[vcpu.cpu] = self._start(vcpu, self.counts(vcpu.cpu))
            self.on_run(vcpu.cpu)

    def _start(self, vcpu: Vcpu, counts: list[int]) -> _Run:
        config = vcpu.domain.config
        cycles = CPU_KHZ / 1e6 * (_IDLE_ACTIVITY if vcpu.domain is self._scheduler.idle else 1)
        shares = EVENTS_PER_CYCLE | dict(config.events_per_cycle if config else ())
        rates = [cycles * share for share in shares.values()]
        rates[1:] = [rate * (1 + self._random.uniform(-1, 1) * _RATE_SPREAD) for rate in rates[1:]]
        return _Run(vcpu, self._scheduler.now, counts, rates)
