"""Guests with a known split of work, on real Xen.

The shares are statistics of an emulated CPU, and need an otherwise idle machine, so those tests are
long. test_truth_simulated.py proves the same shares with a seed.
"""

from contextlib import contextmanager

import pytest

from symbolize.image import open_image
from tests import guests
from tests.agent.targets.xen import runs
from tests.guests import C_SPLIT, GUESTS, SECOND_VCPU_SPLIT
from tests.waiting import wait_until

# A share of one half then has a standard error of 0.5 points, a quarter of what is allowed.
SAMPLES = 10_000
# Where a round of work spans several ticks, samples vary less than independent ones. These
# counts were measured to give that same standard error or a smaller one.
SAMPLES_FOR_LONG_ROUNDS = {"c-light": 5000, "timed-bursts": 5000, "c-slow": 6000}
TOLERANCE = 0.02
# An emulated dom0 takes and records little more than this, and misses the ticks beyond it.
RATE = 399

_READ_CYCLES = """
import sys
from agent.cli.snapshots import open_source
from agent.cli.target_options import TargetOptions
with open_source(TargetOptions((sys.argv[1],))) as source:
    print(*(source.glance().memory.word(int(sys.argv[2]) + 8 * n) for n in range(3)))
"""


def true_split(lab, guest):
    """By the guest's own clock, if it times itself."""
    if not guest.startswith("timed-"):
        return GUESTS[guest].split
    address = open_image(guests.build(guest)).symbols.find("cycles").address
    cycles = [*map(int, lab.run("python3", "-c", _READ_CYCLES, guest, address).stdout.split())]
    return {name: count / sum(cycles) for name, count in zip(C_SPLIT, cycles, strict=True)}


@contextmanager
def recording(lab, guest, frequency=RATE, tolerance=0.002):
    """Yields the agent, and then checks that it has accounted for all of the guest's CPU time."""
    domain = lab.create_guest(guest, tsc_mode="native")
    wait_until(lambda: domain.status().cpu_seconds > 0)
    domain.pause()
    before = runs.cpu_time(lab, domain)
    agent = runs.start(lab, domain, "--freq", frequency)
    domain.unpause()
    yield agent
    domain.pause()
    runs.stop(agent)
    sampling = runs.report(lab)["sampling"]
    accounted = sampling["sampled_time_ns"] + sampling["unsampled_time_ns"]
    # Xen's own figure can step back when a vCPU is descheduled, by as long as QEMU stood still.
    assert accounted == pytest.approx(runs.cpu_time(lab, domain) - before, rel=tolerance)


def profile_with_known_split(lab, guest, wanted=None, **filters):
    """A split that is off gets four times the samples: that shrinks chance, but not a bias."""
    wanted = wanted or SAMPLES_FOR_LONG_ROUNDS.get(guest, SAMPLES)
    with recording(lab, guest) as agent:
        runs.wait_for(lab, agent, runs.has_samples(wanted), step=2)
        # With a margin, since the last samples are yet to come.
        if runs.split_error(runs.report(lab, **filters), true_split(lab, guest)) > TOLERANCE / 2:
            runs.wait_for(lab, agent, runs.has_samples(4 * wanted), step=2)
    split = true_split(lab, guest)
    error = runs.split_error(runs.report(lab, **filters), split)
    report = runs.report(lab)
    print(guest, f"{100 * error:.2f} points off", split, report["sampling"])
    assert error <= TOLERANCE
    return report


def assert_complete(report):
    assert report["sampling"]["sampled_time_ns"] > report["sampling"]["unsampled_time_ns"]
    assert report["sampling"]["complete_stacks"] >= 0.999 * report["sampling"]["busy_samples"]


def test_every_stack_is_whole_and_all_cpu_time_is_accounted_for(lab):
    with recording(lab, "c-split", frequency=299, tolerance=0.2) as agent:
        runs.wait_for(lab, agent, runs.has_samples(300))
    report = runs.report(lab)
    sampling = report["sampling"]
    assert sampling["sampled_time_ns"] + sampling["unsampled_time_ns"] == sampling["cpu_time_ns"]
    assert runs.functions(report) == {"run_on_stack", "guest_main", "serve", *C_SPLIT}
    assert sampling["complete_stacks"] == sampling["busy_samples"]


@pytest.mark.long
@pytest.mark.parametrize("guest", ["c-split", "ocaml5-split"])
def test_a_busy_guest(lab, guest):
    assert_complete(profile_with_known_split(lab, guest))


@pytest.mark.long
@pytest.mark.parametrize("guest", ["c-light", "timed-bursts"])
def test_a_guest_that_mostly_sleeps(lab, guest):
    # A short burst starts cold, so only the guest's own clock gives its split.
    # Under emulation, setting the timer and taking its interrupt use real CPU time too.
    report = profile_with_known_split(lab, guest, ignore=["sleep_for"])
    assert runs.shares(report, ["serve"])["serve"] > 0.99
    assert_complete(report)
    assert report["sampling"]["idle_share"] > 0.4


@pytest.mark.long
def test_a_guest_that_shares_its_cpu_with_dom0(lab):
    lab.pin_dom0("1")
    # dom0 waits for its turn, so samples come slowly. As measured, half as many do here.
    profile_with_known_split(lab, "c-slow", wanted=3000)


@pytest.mark.long
def test_a_guest_that_shares_its_cpu_with_another(lab):
    lab.create_guest("c-deep")
    report = profile_with_known_split(lab, "c-slow")
    # Its fair share is a half. Paused at the full rate, it would get a fifth.
    assert 0.35 < report["sampling"]["cpu_time_ns"] / report["duration_ns"] < 0.6
    assert "competed for a CPU" in report["notes"][0]


@pytest.mark.long
def test_a_guest_with_two_vcpus(lab):
    profile_with_known_split(lab, "c-smp", wanted=2 * SAMPLES, vcpus=[0])
    assert runs.split_error(runs.report(lab, vcpus=[1]), SECOND_VCPU_SPLIT) <= TOLERANCE


def test_an_idle_guest_is_never_paused(lab):
    domain = lab.create_guest("c-idle")
    wait_until(lambda: domain.status().state == "b")
    assert "never paused" in lab.run(*runs.command(domain, "-F", 999, "-d", 1)).stdout
    sampling = runs.report(lab)["sampling"]
    assert (sampling["busy_samples"], sampling["idle_share"]) == (0, 1)
    assert sampling["idle_samples"] == sampling["ticks"] > 0
