"""What sampling costs a busy guest on real Xen, beside a C loop of the bare hypercalls.

Stolen time is wall time minus the guest's `cpu_time`, for each sample. Runs are interleaved.

    python -m tests.benchmarks.stolen [XEN_VERSION...]
"""

import json
import sys
import time
from statistics import median

from tests.agent.targets.xen import runs
from tests.lab.floor import install_floor
from tests.lab.lifecycle import open_steady_lab
from tests.lab.releases import RELEASES

FREQUENCY = 999
SECONDS = 3
ROUNDS = 5

_OWN_MEMORY = """
import psutil, sys
parent = psutil.Process(int(sys.argv[1]))
print(sum(process.memory_full_info().pss for process in (parent, *parent.children())))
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
            for name in "c-deep", "ocaml5-split", "ocaml5-torture":
                compare(running, name)
            watch_memory(running, "ocaml5-split")
