"""Reads the physical CPUs' counters under vPMU: seldom where a vCPU is alone, else often.

A reading takes the CPU from its guest for a moment. The gaps between readings are random, so that
they cannot fall into step with the scheduler and show the same mix of vCPUs every time.
"""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from contextlib import ExitStack
from random import Random

from agent.base.units import MILLISECOND
from agent.targets.xen.counters import vpmu
from agent.targets.xen.counters.ledger import READING
from agent.targets.xen.counters.perf import CpuCounters
from agent.targets.xen.counters.plan import Plan
from agent.targets.xen.counters.rates import Interval
from agent.targets.xen.counters.tracing import Trace
from hypercall.layouts import DOMID_IDLE
from hypercall.transport import Transport
from hypercall.xentrace_records import Record, vcpu_key

_MEAN_GAP = 5 * MILLISECOND
# Over all CPUs. This bounds what dom0 spends on a large host.
_LEAST_MEAN_GAP = MILLISECOND
# Above this share of a CPU's busy time, the others' events cannot be neglected.
_SHARED_ABOVE = 0.005
# Our own readings make dom0 run, and must not be what keeps them frequent.
_DOM0_CYCLES_PER_READING = 200_000


class Readings:
    """Opens the counters, which `stack` closes."""

    def __init__(self, plan: Plan, clock: Transport, seed: int, stack: ExitStack) -> None:
        self._readers = plan.vpmu_readers
        self._clock = clock
        self._random = Random(seed)
        self._counters: dict[int, CpuCounters] = {}
        for cpu, dom0_vcpu in self._readers.items():
            self._counters[cpu] = vpmu.open_counters(dom0_vcpu, plan.events)
            stack.callback(self._counters[cpu].close)
        self._trace: Trace | None = None
        self._records: list[Record] = []
        self.deadlines: dict[int, int] = {}
        """When each shared CPU is to be read next."""

    def follow(self, trace: Trace) -> None:
        """Make records for the ledger from now on. Until it knows better, all CPUs are shared."""
        self._trace = trace
        self._hurry(list(self._counters))

    def read_due(self) -> None:
        now = self._clock.now()
        for cpu in [cpu for cpu, deadline in self.deadlines.items() if deadline <= now]:
            self._read(cpu)
            self.deadlines[cpu] = self._next_deadline(len(self.deadlines))

    def read_all(self) -> dict[int, tuple[int, ...]]:
        return {cpu: self._read(cpu) for cpu in self._counters}

    def take(self) -> list[Record]:
        records, self._records = self._records, []
        return records

    def set_pace(self, intervals: Mapping[int, Sequence[Interval]], wanted: Container[int]) -> None:
        """Read often those CPUs that a wanted vCPU had to share in these intervals."""
        self._hurry([cpu for cpu, each in intervals.items() if _is_shared(each, wanted)])

    def _hurry(self, cpus: Sequence[int]) -> None:
        self.deadlines = {
            cpu: self.deadlines.get(cpu) or self._next_deadline(len(cpus)) for cpu in cpus
        }

    def _next_deadline(self, cpus: int) -> int:
        mean = max(_MEAN_GAP, cpus * _LEAST_MEAN_GAP)
        return self._clock.now() + self._random.randrange(mean // 5, mean * 9 // 5)

    def _read(self, cpu: int) -> tuple[int, ...]:
        values = self._counters[cpu].read()
        if self._trace:
            tsc = self._trace.moment_in_last_run(cpu, vcpu_key(0, self._readers[cpu]))
            self._records.append((tsc, cpu, READING, values))
        return values


def _is_shared(intervals: Sequence[Interval], wanted: Container[int]) -> bool:
    totals: Counter[int] = Counter()
    for interval in intervals:
        totals.update(interval.runs)
    ours = _DOM0_CYCLES_PER_READING * len(intervals)
    busy = [
        max(run - ours, 0) if key >> 16 == 0 else run
        for key, run in totals.items()
        if key >> 16 != DOMID_IDLE
    ]
    return any(key in wanted for key in totals) and max(busy) < (1 - _SHARED_ABOVE) * sum(busy)
