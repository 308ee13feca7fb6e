"""How far a profile is from a guest's own timing, for the guests that are hardest to sample.

python -m tests.benchmarks.bursts [XEN_VERSION]
"""

import sys

from tests.agent.targets.xen import runs
from tests.agent.targets.xen.test_truth_on_xen import recording, true_split
from tests.lab.lifecycle import open_steady_lab

FREQUENCY = 499
SAMPLES = 4000


def compare(lab, guest):
    with recording(lab, guest, FREQUENCY, tolerance=0.05) as agent:
        runs.wait_for(lab, agent, runs.has_samples(SAMPLES), step=5)
    truth = true_split(lab, guest)
    work = runs.report(lab, focus=["|".join(truth)])
    report = runs.report(lab)
    sampling = report["sampling"]
    print(
        f"Xen {lab.version}, {guest}: {100 * runs.split_error(work, truth):.1f} points off in "
        f"{work['events'][0]['samples']} samples; "
        f"{sampling['unsampled_time_ns'] / sampling['cpu_time_ns']:.0%} unsampled, "
        f"{sampling['rate_hz']:.0f} ticks a second",
        *report["notes"],
        sep="\n",
    )
    lab.clean_up()


if __name__ == "__main__":
    with open_steady_lab(*sys.argv[1:] or ["4.20"]) as running:
        compare(running, "timed-blips")
        running.pin_dom0("1")
        compare(running, "timed-notifying")
