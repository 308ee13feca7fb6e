"""Guests with a known split of work, in the simulator, where a seed makes the statistics repeat."""

import re
from pathlib import Path

import pytest

from sim.host import SimulatedHost
from tests import guests
from tests.agent.cli.conftest import agent
from tests.agent.targets.xen import runs
from tests.guests import GUESTS, SECOND_VCPU_SPLIT

__all__ = ["agent"]

pytestmark = pytest.mark.slow

TOLERANCE = 0.02


@pytest.fixture
def host(monkeypatch):
    host = SimulatedHost(0)
    monkeypatch.setattr("sim.open_host", lambda *_, **__: host)
    return host


def create(host, guest, name="mirage-web", **settings):
    head_start = 3_000_000 if GUESTS[guest].ocaml else 100_000
    settings = {"head_start": head_start, "vcpus": GUESTS[guest].vcpus, **settings}
    return host.xl.create(name, guests.build(guest), **settings)


def record(agent, seconds, frequency=999):
    result = agent("--simulate", "-F", frequency, "-d", seconds, "-o", "run.unikprof")
    assert result.status == 0, result.errors
    return Path("run.unikprof").read_bytes()


def assert_complete_and_accounted_for(report, host, domain):
    sampling = report["sampling"]
    assert sampling["complete_stacks"] >= 0.999 * sampling["busy_samples"]
    assert sampling["sampled_time_ns"] > sampling["unsampled_time_ns"]
    accounted = sampling["sampled_time_ns"] + sampling["unsampled_time_ns"]
    assert accounted == pytest.approx(domain.cpu_time(host.now()), rel=0.002)


def test_a_busy_ocaml_guest(agent, host):
    guest = "ocaml5-split"
    domain = create(host, guest)
    report = runs.report_of(record(agent, 3))
    assert runs.split_error(report, GUESTS[guest].split) <= TOLERANCE
    assert_complete_and_accounted_for(report, host, domain)


@pytest.mark.parametrize(
    ("guest", "seconds"),
    [pytest.param("c-light-simulated", 20, marks=pytest.mark.long), ("c-bursts-simulated", 8)],
)
def test_a_guest_that_mostly_sleeps(agent, host, guest, seconds):
    domain = create(host, guest)
    report = runs.report_of(record(agent, seconds, frequency=1499))
    assert runs.split_error(report, GUESTS[guest].split) <= TOLERANCE
    assert_complete_and_accounted_for(report, host, domain)
    assert report["sampling"]["idle_share"] > 0.4


def test_a_guest_that_shares_its_cpu_with_another(agent, host):
    create(host, "c-split", cpus=frozenset([1]))
    create(host, "c-deep", "rival", cpus=frozenset([1]), speed=0.1)
    report = runs.report_of(record(agent, 12))
    assert runs.split_error(report, GUESTS["c-split"].split) <= TOLERANCE
    assert 0.35 < report["sampling"]["cpu_time_ns"] / report["duration_ns"] < 0.6
    assert any("competed for a CPU" in note for note in report["notes"])


def test_a_guest_with_two_vcpus(agent, host):
    create(host, "c-smp")
    recording = record(agent, 3)
    for vcpu, split in enumerate([GUESTS["c-smp"].split, SECOND_VCPU_SPLIT]):
        assert runs.split_error(runs.report_of(recording, vcpus=[vcpu]), split) <= TOLERANCE


def test_the_default_rate_spares_a_guest_with_a_rival_and_the_summary_gives_the_rate(agent, host):
    domain = create(host, "c-brief-simulated", cpus=frozenset([1]), speed=0.2)
    create(host, "c-brief-simulated", "rival", cpus=frozenset([1]), speed=0.01)
    result = agent("--simulate", "-d", 10, "-o", "run.unikprof")
    assert domain.cpu_time(host.now()) >= 0.49 * host.now()
    assert re.search(r"samples at 4\d Hz \(ticks at (9[89]|100) Hz\)", result.output)
