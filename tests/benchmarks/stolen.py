"""What sampling costs a busy guest on real Xen, beside a C loop of the bare hypercalls.

Stolen time is wall time minus the guest's `cpu_time`, for each sample. Runs are interleaved.

    python -m tests.benchmarks.stolen [XEN_VERSION...]
"""

import json
import sys
import time
from functools import partial
from statistics import median

from tests.agent.targets.xen import runs
from tests.lab.floor import install_floor
from tests.lab.lifecycle import open_steady_lab
from tests.lab.releases import RELEASES

FREQUENCY = 999
SECONDS = 3
ROUNDS = 9
SHARED_SECONDS = 10

_OWN_MEMORY = """
import psutil, sys
parent = psutil.Process(int(sys.argv[1]))
print(sum(process.memory_full_info().pss for process in (parent, *parent.children())))
"""


# Runs a command beside a busy guest, and prints its seconds and those that the guest lost.
_TIME_A_COMMAND = """
import subprocess, sys, time
from agent.targets.xen.host import open_xen
from hypercall.domains import get_domain
xen = open_xen()
def read(): return time.monotonic_ns(), get_domain(xen, int(sys.argv[1])).cpu_time
before = read()
subprocess.run(sys.argv[2], shell=True, check=True, capture_output=True)
wall, ran = (late - early for late, early in zip(read(), before))
print(wall / 1e9, (wall - ran) / 1e9)
"""


def run_floor(lab, floor, domain):
    result = json.loads(lab.run(floor, domain.id, FREQUENCY, SECONDS).stdout)
    return (result["wall_ns"] - result["cpu_ns"]) / result["samples"]


def run_agent(lab, domain):
    """Returns the time stolen for each sample, and the share of ticks taken."""
    lab.run(*runs.command(domain, "--freq", FREQUENCY, "--duration", SECONDS))
    report = runs.report(lab)
    sampling = report["sampling"]
    stolen = (report["duration_ns"] - sampling["cpu_time_ns"]) / sampling["busy_samples"]
    return stolen, sampling["ticks"] / (sampling["ticks"] + sampling["missed_ticks"])


def compare(lab, guest):
    floor, domain = install_floor(lab), lab.create_guest(guest)
    rounds = [(run_floor(lab, floor, domain), *run_agent(lab, domain)) for _ in range(ROUNDS)]
    bare, ours, taken = map(median, zip(*rounds, strict=True))
    print(
        f"Xen {lab.version}, {guest}: floor {bare / 1000:.0f} µs, unikprof {ours / 1000:.0f} µs, "
        f"ratio {ours / bare:.2f}; {taken:.1%} of ticks taken at {FREQUENCY} Hz"
    )
    domain.destroy()


def compete(lab, scheduler):
    """The share of its CPU that a guest gets beside a busy rival, with and without sampling."""
    floor = install_floor(lab)
    domain, rival = lab.create_guest("c-split"), lab.create_guest("c-deep")

    def beside_floor(frequency):
        result = json.loads(lab.run(floor, domain.id, frequency, SHARED_SECONDS).stdout)
        return result["cpu_ns"] / result["wall_ns"], result["samples"] / SHARED_SECONDS

    def beside_agent(frequency):
        lab.run(*runs.command(domain, "--freq", frequency, "--duration", SHARED_SECONDS))
        report = runs.report(lab)
        share = report["sampling"]["cpu_time_ns"] / report["duration_ns"]
        return share, report["sampling"]["busy_samples"] / SHARED_SECONDS

    cases = {
        "the floor at 1 Hz": partial(beside_floor, 1),
        "the floor at 99 Hz": partial(beside_floor, 99),
        "unikprof at 99 Hz": partial(beside_agent, 99),
        f"unikprof at {FREQUENCY} Hz": partial(beside_agent, FREQUENCY),
    }
    rounds = [[measure() for measure in cases.values()] for _ in range(3)]
    for name, results in zip(cases, zip(*rounds, strict=True), strict=True):
        share, rate = map(median, zip(*results, strict=True))
        print(
            f"Xen {lab.version}, {scheduler}, beside a rival, under {name}: "
            f"{share:.1%} of the CPU, {rate:.0f} samples a second"
        )
    domain.destroy()
    rival.destroy()


def time_commands(lab):
    """`dump` beside Xen's own xenctx, which needs frame pointers, and the other live commands."""
    domain = lab.create_guest("c-deep-fp")
    commands = (
        "sleep 2",
        f"xenctx --frame-pointers --stack-trace {domain.id}",
        f"unikprof-agent dump --domain {domain.id}",
        f"unikprof-agent top --domain {domain.id} --duration 2",
        f"unikprof-agent stat --domain {domain.id} --duration 2",
    )
    rounds = [
        [lab.run("python3", "-c", _TIME_A_COMMAND, domain.id, c).stdout.split() for c in commands]
        for _ in range(3)
    ]
    for command, results in zip(commands, zip(*rounds, strict=True), strict=True):
        wall, lost = (median(map(float, column)) for column in zip(*results, strict=True))
        print(f"Xen {lab.version}, {command}: takes {wall:.2f} s, steals {1000 * lost:.1f} ms")
    domain.destroy()


def watch_memory(lab, guest):
    agent = runs.start(lab, lab.create_guest(guest), "--freq", FREQUENCY)
    sizes = []
    for _ in range(3):
        time.sleep(12)
        sizes.append(int(lab.run("python3", "-c", _OWN_MEMORY, agent.pid).stdout))
    runs.stop(agent)
    shown = ", ".join(f"{size / 1e6:.1f}" for size in sizes)
    print(f"Xen {lab.version}, {guest}: both processes hold {shown} MB (PSS), 12 s apart")


if __name__ == "__main__":
    for version in sys.argv[1:] or RELEASES:
        with open_steady_lab(version) as running:
            for name in "c-deep", "ocaml5-split", "ocaml5-torture", "ocaml5-waiting":
                compare(running, name)
            compete(running, "credit2")
            time_commands(running)
            watch_memory(running, "ocaml5-split")
        with open_steady_lab(version, "credit") as running:
            compete(running, "credit1")
