"""Guests with a known split of work, on real Xen."""

import time

import pytest

from tests.agent.targets.xen import runs
from tests.guests import GUESTS, SECOND_VCPU_SPLIT

# A share of one half then has a standard error of 0.5 points, a quarter of what is allowed.
SAMPLES = 10_000
TOLERANCE = 0.02


def profile(lab, guest, frequency=999, vcpus=1, **settings):
    """Samples a guest from its first instruction until there are enough samples."""
    domain = lab.create_guest(guest, paused=True, **settings)
    agent = runs.start(lab, domain, "--freq", frequency)
    time.sleep(1)
    domain.unpause()
    wanted, started, taken = SAMPLES * vcpus, time.monotonic(), 0
    while taken < wanted:
        elapsed = time.monotonic() - started
        time.sleep(min(elapsed * (wanted - taken) / taken + 0.5, 20) if taken else 3)
        taken = runs.report(lab)["sampling"]["busy_samples"]
    domain.pause()
    runs.stop(agent)
    report = runs.report(lab)
    sampling = report["sampling"]
    print(guest, sampling, runs.shares(report, GUESTS[guest].split))
    accounted = sampling["sampled_time_ns"] + sampling["unsampled_time_ns"]
    assert accounted == runs.cpu_time(lab, domain)
    assert sampling["sampled_time_ns"] > accounted / 2
    return report


def assert_split(report, split):
    for figure in "total_weight", "total_samples":
        assert runs.shares(report, split, figure) == pytest.approx(split, abs=TOLERANCE)


def assert_complete(report):
    assert report["sampling"]["complete_stacks"] >= 0.999 * report["sampling"]["busy_samples"]


@pytest.mark.parametrize("guest", ["c-split", "ocaml5-split"])
def test_a_busy_guest(lab, guest):
    report = profile(lab, guest)
    assert_split(report, GUESTS[guest].split)
    assert_complete(report)


@pytest.mark.parametrize("guest", ["c-light", "c-bursts"])
def test_a_guest_that_mostly_sleeps(lab, guest):
    report = profile(lab, guest, frequency=2999)
    assert_split(report, GUESTS[guest].split)
    assert_complete(report)
    assert report["sampling"]["idle_share"] > 0.4


def test_a_guest_that_shares_its_cpu_with_dom0(lab):
    lab.pin_dom0("0")
    assert_split(profile(lab, "c-split"), GUESTS["c-split"].split)


def test_a_guest_that_shares_its_cpu_with_another(lab):
    lab.create_guest("c-deep")
    report = profile(lab, "c-split")
    assert_split(report, GUESTS["c-split"].split)
    assert report["sampling"]["cpu_time_ns"] < 0.6 * report["duration_ns"]


def test_a_guest_with_two_vcpus(lab):
    profile(lab, "c-smp", vcpus=2)
    assert_split(runs.report(lab, vcpus=[0]), GUESTS["c-smp"].split)
    assert_split(runs.report(lab, vcpus=[1]), SECOND_VCPU_SPLIT)


def test_an_idle_guest_is_never_paused(lab):
    domain = lab.create_guest("c-idle")
    assert "never paused" in lab.run(*runs.command(domain, "-F", 999, "-d", 1)).stdout
    sampling = runs.report(lab)["sampling"]
    assert (sampling["busy_samples"], sampling["idle_share"]) == (0, 1)
    assert sampling["idle_samples"] == sampling["ticks"] > 0
