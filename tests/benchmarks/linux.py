"""A Linux guest on real Xen: what sampling steals from it, and how perf inside it compares.

python -m tests.benchmarks.linux [XEN_VERSION...]
"""

import io
import json
import sys
from collections import Counter
from statistics import median

from agent.profile.load import load_profile
from agent.profile.model import merge_intervals
from agent.recording.payloads import TALLY_FIGURES
from tests.agent.targets.xen import runs
from tests.agent.targets.xen.linux_guests import create_linux
from tests.guests.linux import LOAD_MODULES
from tests.lab.floor import install_floor
from tests.lab.lifecycle import open_steady_lab
from tests.lab.releases import RELEASES

SECONDS = 60
FREQUENCY = 199
WARM_UP, MEASURED = 8, 10
COMPARED = ("computer", "reader", "faulter", "hasher")


def steady_stolen_time(lab, domain):
    """For each sample, once the files are read. It takes in one renewal of the mappings."""
    lab.run(*runs.command(domain, "--freq", FREQUENCY, "--duration", WARM_UP + MEASURED))
    [run] = load_profile([io.BytesIO(lab.read(runs.RECORDING))]).runs
    late = [each for each in run.intervals if each.end > run.intervals[-1].end - MEASURED * 1e9]
    figures = dict(zip(TALLY_FIGURES, merge_intervals(late).figures, strict=True))
    return (figures["duration"] - figures["cpu_time"]) / figures["ticks"]


def compare_with_floor(lab, guest, worker, rounds=5):
    floor, domain = install_floor(lab), guest.domain
    guest.start(worker)
    pairs = []
    for _ in range(rounds):
        bare = json.loads(lab.run(floor, domain.id, FREQUENCY, SECONDS // 10).stdout)
        stolen = (bare["wall_ns"] - bare["cpu_ns"]) / bare["samples"]
        pairs.append((stolen, steady_stolen_time(lab, domain)))
    bare, ours = map(median, zip(*pairs, strict=True))
    print(f"{worker}: floor {bare / 1000:.0f} µs, ours {ours / 1000:.0f} µs, {ours / bare:.2f}x")
    guest.run(f"killall {worker}")


def shares_by_perf(guest, key):
    options = f"--stdio --no-children -g none -q -t , --sort {key}"
    rows = (
        line.split(",") for line in guest.run(f"perf report -i /tmp/data {options}").splitlines()
    )
    return {row[1].split()[-1]: float(row[0].strip(" %")) for row in rows if len(row) > 1}


def own_shares(recording):
    """Those of each task, and those of each function's own time."""
    profile, tasks, functions = load_profile([io.BytesIO(recording)]), Counter(), Counter()
    whole = sum(profile.samples.weights)
    for stack, weight in zip(profile.samples.stacks, profile.samples.weights, strict=True):
        if frames := [profile.locations[index].name for index in profile.stack(stack)]:
            tasks[frames[-1]] += 100 * weight / whole
            functions[frames[0]] += 100 * weight / whole
    return tasks, functions


def compare_with_perf(lab, guest, seconds=SECONDS):
    """One after the other, since each would find the other's work in the guest."""
    guest.start(*COMPARED)
    lab.run(*runs.command(guest.domain, "--freq", FREQUENCY, "--duration", seconds))
    guest.run(f"perf record -a -g -q -B -e cpu-clock -F {FREQUENCY} -o /tmp/data sleep {seconds}")
    guest.run(f"killall {' '.join(COMPARED)}")
    for key, ours in zip(("comm", "sym"), own_shares(lab.read(runs.RECORDING)), strict=True):
        theirs = Counter(shares_by_perf(guest, key))
        for name in dict(theirs.most_common(10) + ours.most_common(10)):
            print(f"{ours[name]:6.1f}% here, {theirs[name]:5.1f}% by perf  {name}")
        print()


if __name__ == "__main__":
    for version in sys.argv[1:] or RELEASES:
        with open_steady_lab(version) as running:
            for kind in ("pvh", "pv"):
                print(f"Xen {version}, {kind}")
                linux = create_linux(running, kind, perf=True)
                linux.run()
                linux.run(LOAD_MODULES)
                compare_with_perf(running, linux)
                for name in ("reader", "computer", "spawner"):
                    compare_with_floor(running, linux, name)
                linux.domain.destroy()
