"""How fast the ledger takes Xen's switch records, in what memory, and how good its estimates are.

The records are the bytes of the trace rings, so decoding and merging the CPUs are included.
"""

import struct
import time
from random import Random

import psutil

from agent.targets.xen.counters.ledger import READING, Ledger
from hypercall.xentrace_records import TRC_SCHED_RUNSTATE_CHANGE, Runstate, parse, vcpu_key
from tests.agent.targets.xen.counters.schedules import estimate_errors

RECORDS = 4_000_000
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
        spent += time.process_time() - start
        assert counted == switches * cpus
        sizes.append(process.memory_info().rss)
    growth = (max(sizes[polls // 2 :]) - max(sizes[: polls // 2])) / 2**20
    rate = polls * 3 * switches * cpus / spent / 1e6
    return f"{rate:.1f} million records a second; memory in the second half {growth:+.1f} MB"


def main() -> None:
    for cpus, vcpus_per_cpu, switches, events in ((4, 2, 500, 0), (4, 2, 500, 4), (64, 8, 2000, 4)):
        shape = f"{cpus} CPUs, {cpus * vcpus_per_cpu} vCPUs, {events} events"
        print(f"{shape}: {throughput(cpus, vcpus_per_cpu, switches, events)}")
    for shared, title in ((False, "a CPU each"), (True, "sharing a CPU")):
        errors = ", ".join(f"{name} {error:.2%}" for name, error in estimate_errors(shared).items())
        print(f"Error with a reading every 100 ms, two unlike simulated guests, {title}: {errors}")


if __name__ == "__main__":
    main()
