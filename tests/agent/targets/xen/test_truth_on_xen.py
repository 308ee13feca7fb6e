"""Guests with a known split of work, on real Xen."""

import time

import pytest

from tests.agent.targets.xen import runs
from tests.guests import GUESTS, SECOND_VCPU_SPLIT

# A share of one half then has a standard error of 0.5 points, a quarter of what is allowed.
SAMPLES = 10_000
# Where a round of work spans several ticks, samples vary less than independent ones. These
# counts were measured to give that same standard error or a smaller one.
SAMPLES_FOR_LONG_ROUNDS = {"c-light": 5000, "c-bursts": 5000, "c-slow": 6000}
TOLERANCE = 0.02


def profile(lab, guest, frequency=999, wanted=None):
    """Samples until there are enough. The guest is paused at both ends, to read its CPU time."""
    wanted = wanted or SAMPLES_FOR_LONG_ROUNDS.get(guest, SAMPLES)
    domain = lab.create_guest(guest)
    time.sleep(0.5)
    domain.pause()
    before = runs.cpu_time(lab, domain)
    agent = runs.start(lab, domain, "--freq", frequency)
    time.sleep(0.5)
    domain.unpause()
    started, taken = time.monotonic(), 0
    while taken < wanted:
        elapsed = time.monotonic() - started
        time.sleep(min(elapsed * (wanted - taken) / taken + 0.2, 8) if taken else 4)
        taken = runs.report(lab)["sampling"]["busy_samples"]
    domain.pause()
    runs.stop(agent)
    report = runs.report(lab)
    sampling = report["sampling"]
    print(guest, sampling, runs.shares(report, [*GUESTS[guest].split, "sleep_for"]))
    accounted = sampling["sampled_time_ns"] + sampling["unsampled_time_ns"]
    # Xen's own figure can step back by a millisecond or so when a vCPU is descheduled.
    assert accounted == pytest.approx(runs.cpu_time(lab, domain) - before, rel=0.002)
    return report


def assert_split(report, split):
    for figure in "total_weight", "total_samples":
        assert runs.shares(report, split, figure) == pytest.approx(split, abs=TOLERANCE)


def assert_complete(report):
    assert report["sampling"]["sampled_time_ns"] > report["sampling"]["unsampled_time_ns"]
    assert report["sampling"]["complete_stacks"] >= 0.999 * report["sampling"]["busy_samples"]


@pytest.mark.parametrize("guest", ["c-split", "ocaml5-split"])
def test_a_busy_guest(lab, guest):
    report = profile(lab, guest)
    assert_split(report, GUESTS[guest].split)
    assert_complete(report)


@pytest.mark.parametrize("guest", ["c-light", "c-bursts"])
def test_a_guest_that_mostly_sleeps(lab, guest):
    report = profile(lab, guest, frequency=1499)
    # Under emulation, setting the timer and taking its interrupt use real CPU time too.
    assert runs.shares(report, ["serve"])["serve"] > 0.99
    assert_split(runs.report(lab, ignore=["sleep_for"]), GUESTS[guest].split)
    assert_complete(report)
    assert report["sampling"]["idle_share"] > 0.4


def test_a_guest_that_shares_its_cpu_with_dom0(lab):
    lab.pin_dom0("0")
    # dom0 waits for its turn, so samples come slowly. As measured, half as many do here.
    assert_split(profile(lab, "c-slow", wanted=3000), GUESTS["c-slow"].split)


def test_a_guest_that_shares_its_cpu_with_another(lab):
    lab.create_guest("c-deep")
    report = profile(lab, "c-slow")
    assert_split(report, GUESTS["c-slow"].split)
    # Its fair share is a half. Paused at the full rate, it would get a fifth.
    assert 0.35 < report["sampling"]["cpu_time_ns"] / report["duration_ns"] < 0.6
    assert "competed for a CPU" in report["notes"][0]


def test_a_guest_with_two_vcpus(lab):
    profile(lab, "c-smp", wanted=2 * SAMPLES)
    assert_split(runs.report(lab, vcpus=[0]), GUESTS["c-smp"].split)
    assert_split(runs.report(lab, vcpus=[1]), SECOND_VCPU_SPLIT)


def test_an_idle_guest_is_never_paused(lab):
    domain = lab.create_guest("c-idle")
    assert "never paused" in lab.run(*runs.command(domain, "-F", 999, "-d", 1)).stdout
    sampling = runs.report(lab)["sampling"]
    assert (sampling["busy_samples"], sampling["idle_share"]) == (0, 1)
    assert sampling["idle_samples"] == sampling["ticks"] > 0
