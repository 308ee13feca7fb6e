"""What the lab's tests run inside dom0. The arguments name the functions to call."""

import errno
import json
import mmap
import os
import sys
import time

from agent.supervise.claims import ClaimDirectory
from agent.targets.xen.counters.perf import CpuCounters
from agent.targets.xen.host import open_host, open_xen
from agent.targets.xen.hypervisor import xen_module
from hypercall import xenoprof, xentrace
from hypercall.domains import list_domains
from hypercall.layouts import Op
from hypercall.xen import HypercallError
from hypercall.xenoprof import OprofOp
from hypercall.xenpmu import allowed_cpus
from hypercall.xentrace import TraceOp, trace_op

PERF_CPU_CLOCK, PERF_PAGE_FAULTS = (1, 0), (1, 2)


def state(xen):
    """All that an agent could leave behind."""
    rings = xentrace.map_rings(xen)
    before = [ring.indexes for ring in rings]
    time.sleep(0.15)
    return {
        "tracing": before != [ring.indexes for ring in rings],
        "mask": trace_op(xen, TraceOp.GET_INFO).evt_mask,
        "xenoprof": xen.version < (4, 18) and xenoprof.in_use(xen),
        "zombies": sum(domain.ended for domain in list_domains(xen)),
        "claims": ClaimDirectory().count("xen*"),
    }


def hypercall_answers(xen):
    """How Xen answers calls in and out of order. Needs a guest, and the counters unused."""
    guest, answers = list_domains(xen)[-1].id, []

    def ask(op, content=b""):
        with xen.buffer(128, content) as argument:
            result = xen.transport.hypercall(Op.XENOPROF_OP, op, argument.address)
        answers.append(f"{OprofOp(op).name} {errno.errorcode.get(-result, result)}")

    passive = xenoprof.PASSIVE.build(domain_id=guest, max_samples=10)
    missing = xenoprof.PASSIVE.build(domain_id=guest + 1, max_samples=10)
    own = xenoprof.GET_BUFFER.build(max_samples=2)
    script = [
        *("GET_IBS_CAPS", "STOP", "SHUTDOWN", "INIT", "GET_IBS_CAPS", "START", "COUNTER"),
        *("DISABLE_VIRQ", "SET_ACTIVE", ("GET_BUFFER", own), ("GET_BUFFER", own)),
        *(("SET_PASSIVE", passive), ("SET_PASSIVE", passive), ("SET_PASSIVE", missing)),
        *("RELEASE_COUNTERS", "RESERVE_COUNTERS", ("SET_PASSIVE", passive), "SHUTDOWN", "COUNTER"),
        *(("COUNTER", b"\x08"), "ENABLE_VIRQ", "SETUP_EVENTS", "START", "ENABLE_VIRQ", "START"),
        *("DISABLE_VIRQ", "RELEASE_COUNTERS", "STOP", "STOP", "DISABLE_VIRQ", "DISABLE_VIRQ"),
        *("RELEASE_COUNTERS", "RESET_PASSIVE_LIST", "SHUTDOWN", "RESET_PASSIVE_LIST"),
    ]
    for step in script:
        name, content = (step, b"") if isinstance(step, str) else step
        ask(OprofOp[name], content)
    for size in (0, 3):
        try:
            trace_op(xen, TraceOp.SET_SIZE, size=size)
        except HypercallError as error:
            answers.append(f"SET_SIZE {errno.errorcode[error.errno]}")
    answers.append(f"XENPMU {xen.transport.hypercall(Op.XENPMU_OP, 0, 0)}")
    return [*answers, sorted(allowed_cpus(xen, guest, 0))]


def first_xen_function(_xen):
    """The name that Xen's own list gives to the start of its text."""
    return xen_module(open_host(), None).function_at(0xFFFF82D040200000).name


def software_events(_xen):
    """What perf counts on a CPU while we take page faults there, and the time that passed."""
    os.sched_setaffinity(0, {0})
    counters = CpuCounters(0, [PERF_CPU_CLOCK, PERF_PAGE_FAULTS])
    times = [time.monotonic_ns()]
    before = counters.read()
    times.append(time.monotonic_ns())
    pages = mmap.mmap(-1, 1000 * mmap.PAGESIZE)
    pages[:: mmap.PAGESIZE] = b"x" * 1000
    time.sleep(0.1)
    times.append(time.monotonic_ns())
    clock, faults = (new - old for old, new in zip(before, counters.read(), strict=True))
    times.append(time.monotonic_ns())
    counters.close()
    return {
        "clock": clock,
        "faults": faults,
        "least": times[2] - times[1],
        "most": times[3] - times[0],
    }


if __name__ == "__main__":
    host = open_xen()
    print(json.dumps({name: globals()[name](host) for name in sys.argv[1:]}))
