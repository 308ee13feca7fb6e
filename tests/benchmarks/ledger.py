"""How fast the ledger takes Xen's switch records, in what memory, and how good its estimates are.

The records are the bytes of the trace rings, so decoding and merging the CPUs are included.
"""

import struct
import time
from random import Random

import psutil

from agent.targets.xen.counters.ledger import READING, Ledger
from hypercall.xentrace_records import TRC_SCHED_RUNSTATE_CHANGE, Runstate, parse, vcpu_key
from sim.counters.pmu import EVENTS
from sim.credit import Credit1, Credit2
from tests.agent.targets.xen.counters.estimates import estimate, unlike_guests

RECORDS = 4_000_000
SEEDS = 10
_POLL_CYCLES = 10**9
_RECORD = struct.Struct("<IQI")


def ring(cpu: int, vcpus: list[int], switches: int, random: Random) -> bytearray:
    """One poll's worth of a CPU on which these vCPUs wake, run and block in turn."""
    data = bytearray()
    for index, tsc in enumerate(sorted(random.sample(range(0, _POLL_CYCLES, 4), switches))):
        leaving, entering = vcpus[(index - 1) % len(vcpus)], vcpus[index % len(vcpus)]
        changes = (
            (Runstate.BLOCKED, Runstate.RUNNABLE, entering),
            (Runstate.RUNNING, Runstate.BLOCKED, leaving),
            (Runstate.RUNNABLE, Runstate.RUNNING, entering),
        )
        for delay, (old, new, key) in enumerate(changes):
            header = 0x9 << 28 | TRC_SCHED_RUNSTATE_CHANGE | old << 8 | new << 4
            data += _RECORD.pack(header, tsc + delay, key)
    return data


def throughput(cpus: int, vcpus_per_cpu: int, switches: int, events: int) -> str:
    random, process = Random(0), psutil.Process()
    keys = [[vcpu_key(1 + guest, cpu) for guest in range(vcpus_per_cpu)] for cpu in range(cpus)]
    rings = [ring(cpu, keys[cpu], switches, random) for cpu in range(cpus)]
    ledger, spent, sizes = Ledger(cpus, 0, events), 0.0, []
    polls = RECORDS // (3 * switches * cpus)
    for poll in range(polls):
        for data in rings:  # the upper half of each TSC counts the polls
            memoryview(data).cast("I")[2::4] = memoryview(
                struct.pack("<I", poll) * 3 * switches
            ).cast("I")
        until, start = (poll << 32) + _POLL_CYCLES, time.process_time()
        for cpu, data in enumerate(rings):
            ledger.add(parse(bytes(data), cpu))
            ledger.add([(until, cpu, READING, (until,) * events)] if events else [])
        ledger.settle(until)
        counted = sum(usage.switches for usage in ledger.take().values())
        ledger.take_intervals()
        spent += time.process_time() - start
        assert counted == switches * cpus
        sizes.append(process.memory_info().rss)
    growth = (max(sizes[polls // 2 :]) - max(sizes[: polls // 2])) / 2**20
    rate = polls * 3 * switches * cpus / spent / 1e6
    return f"{rate:.1f} million records a second; memory in the second half {growth:+.1f} MB"


def accuracy(shared: bool, policy: type, seconds: int) -> str:
    """Each event's worst error and widest margin, over both guests and all seeds."""
    hosts = (unlike_guests(shared, seed=seed, policy=policy) for seed in range(SEEDS))
    results = [
        (name, abs(value.amount / truth - 1), value.margin)
        for host in hosts
        for (_, name), (value, truth) in estimate(host, seconds * 10**9).items()
    ]
    parts = []
    for event in EVENTS:
        errors, margins = zip(*(each[1:] for each in results if each[0] == event), strict=True)
        parts.append(f"{event} {max(errors):.2%} (+- {max(margins):.1%})")
    inside = sum(error <= margin for _, error, margin in results)
    return f"{', '.join(parts)}; {inside} of {len(results)} within their margin"


def main() -> None:
    for cpus, vcpus_per_cpu, switches, events in ((4, 2, 500, 0), (4, 2, 500, 4), (64, 8, 2000, 4)):
        shape = f"{cpus} CPUs, {cpus * vcpus_per_cpu} vCPUs, {events} events"
        print(f"{shape}: {throughput(cpus, vcpus_per_cpu, switches, events)}")
    for shared, policy, seconds in (
        (False, Credit2, 5),
        (True, Credit2, 1),
        (True, Credit2, 5),
        (True, Credit1, 5),
    ):
        where = "one CPU" if shared else "a CPU each"
        print(f"{where}, {policy.__name__}, {seconds} s: {accuracy(shared, policy, seconds)}")


if __name__ == "__main__":
    main()
