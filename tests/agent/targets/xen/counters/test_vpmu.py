"""Counting with vPMU on the simulator, whose `Dom0Counters` stand in for perf_event_open."""

import gc
import re
from contextlib import closing

import pytest

from agent.base.errors import AgentError
from agent.cli.stat_run import choose_domains, joined
from agent.cli.stat_table import StatFormatter
from agent.targets.xen.counters import vpmu
from agent.targets.xen.counters.events import parse_events
from agent.targets.xen.counters.ledger import Account
from hypercall.xen import Xen
from hypercall.xenpmu import Mode
from sim.counters.xenpmu import Dom0Counters
from sim.credit import Credit1, Credit2
from sim.host import SimulatedHost
from tests.agent.targets.xen.counters.estimates import estimate, unlike_guests, with_vpmu
from tests.agent.targets.xen.counters.test_counting import MS, begin, finish, host_with, values
from tests.guests import build
from tests.sim.helpers import pin_dom0_everywhere


@pytest.fixture(autouse=True)
def _restore_perf(monkeypatch):
    monkeypatch.setattr(vpmu, "open_counters", vpmu.open_counters)


def shown(host, report):
    events = parse_events(["cycles,instructions"])
    return StatFormatter(choose_domains(Xen(host), ()), events, report.start)


@pytest.mark.parametrize("policy", [Credit2, Credit1])
def test_unlike_guests_on_one_cpu_get_their_own_counts(policy):
    for value, truth in estimate(unlike_guests(policy=policy), 1000 * MS).values():
        assert value.amount == pytest.approx(truth, rel=0.05)
        assert value.amount == pytest.approx(truth, rel=1.5 * value.margin)
        assert value.margin < 0.2


def test_each_cpu_is_measured_and_each_vcpus_estimate_has_a_margin():
    host = with_vpmu(host_with(1, 1, 2))
    report = finish(begin(host, ["cycles,instructions"]))
    document = shown(host, report).document(report)
    shared, other, alone = (entry["figures"] for entry in document["vcpus"])
    assert alone["instructions"]["method"] == "estimated"
    assert alone["instructions"]["margin"] < 0.02 < shared["instructions"]["margin"]
    ratios = [figures["ipc"]["value"] for figures in (shared, other)]
    assert ratios == pytest.approx([1, 2], rel=0.1)
    physical = document["cpus"][0]["figures"]["cycles"]
    assert (physical["method"], "margin" in physical) == ("measured", False)
    both = shared["cycles"]["value"] + other["cycles"]["value"]
    assert 0.99 * physical["value"] < both < physical["value"]  # the rest is dom0's, for reading
    text = "\n".join(shown(host, report).lines(report, interval=False))
    assert len(re.findall(r" (cycles|instructions|IPC) +estimated .*# \+- [\d.]+%, ", text)) == 9


def test_an_estimate_that_may_be_far_off_is_withheld():
    host = with_vpmu(SimulatedHost())
    for name, rate in (("quiet", 0.001), ("loud", 4.0)):
        rates = (("instructions", rate),)
        host.xl.create(name, cpus=frozenset({1}), speed=1.0, events_per_cycle=rates)
    report = finish(begin(host, ["cycles,instructions"], duration=200 * MS))
    quiet, loud = (entry["figures"] for entry in shown(host, report).document(report)["vcpus"])
    assert (quiet["instructions"]["value"], "ipc" in quiet) == (None, False)
    assert min(quiet["cycles"]["value"], loud["instructions"]["value"]) > 0
    text = "\n".join(shown(host, report).lines(report, interval=False))
    assert len(re.findall("<withheld> +instructions .* not known within 20%", text)) == 1


def test_only_a_shared_cpu_is_read_often_and_readings_are_not_the_guests_switches():
    host = with_vpmu(host_with(1, 1))
    host.xl.create("alone", build("c-split"), cpus=frozenset({2}), speed=0.01)
    reports = []
    with closing(begin(host, ["cycles"], duration=600 * MS)) as counting:
        reports += counting.follow(100 * MS, lambda: False)
    later = next(joined(reports[1:]))
    assert 80 < values(later, 1)["pauses"] + values(later, 2)["pauses"] < 130
    assert (values(later, 3)["pauses"] <= 6, values(later, 3)["context-switches"]) == (True, 0)


def test_a_pinning_that_would_stop_the_counters_is_refused():
    host = host_with(1)
    host.vpmu.mode = Mode.ALL
    pin_dom0_everywhere(host)
    _, first, second, third = host.xl.domains[0].vcpus
    for vcpu, cpu in ((first, 2), (second, 1)):
        vcpu.cpu, vcpu.affinity = cpu, frozenset({cpu})
    with pytest.raises(AgentError, match="CPU 1, so vPMU needs dom0's vCPU 1, and no other"):
        begin(host, ["cycles"])

    host.xl.create("busy", build("c-split"), cpus=frozenset({2}), speed=0.001)
    host.xl.pin(host.xl.create("too", build("c-split"), speed=0.001).vcpus[0], {3})
    host.xl.destroy(host.xl.domains[1])
    counters = [
        Dom0Counters(host.scheduler, host.pmu, v.number, ["cycles"]) for v in (first, third)
    ]
    host.sleep_until(host.now() + 1000 * MS)
    assert [each.read()[0] for each in counters] == pytest.approx([2**31, 2.5e9], rel=0.01)


def test_a_small_dom0_reads_the_cpus_whose_numbers_wrap_round_to_its_own():
    host = host_with(3)
    pin_dom0_everywhere(host)
    del host.xl.domains[0].vcpus[2:]
    host.xl.domains[0].vcpus[1].affinity = frozenset({3})
    assert vpmu.readers_for(Xen(host), choose_domains(Xen(host), ())) == {3: 1}


def accounts():
    gc.collect()
    return sum(isinstance(each, Account) for each in gc.get_objects())


def test_guests_that_come_and_go_beside_the_counted_one_take_no_memory():
    host = with_vpmu(host_with(1))
    reports, before = [], accounts()
    with closing(begin(host, ["cycles"], duration=None)) as counting:
        for number in range(30):
            other = host.xl.create("other", cpus=frozenset({1 + number % 2}), memory_mib=4)
            host.sleep_until(host.now() + 10 * MS)
            host.xl.destroy(other)
            reports += counting.take()
        assert accounts() - before <= 8
    figures = values(next(joined(reports)), 1)
    assert figures["running"] == pytest.approx(figures["cpu-time"], rel=0.002)
    assert figures["cycles"] == pytest.approx(2.5 * figures["running"], rel=0.002)


@pytest.mark.parametrize(
    ("mode", "message"),
    [(Mode.SELF, "in mode `self`.*--at-boot"), (Mode.ALL, "CPU 1, so vPMU needs dom0's vCPU 0")],
)
def test_vpmus_preconditions_are_explained(mode, message):
    host = host_with(1, version=(4, 20))
    host.vpmu.mode = mode
    with pytest.raises(AgentError, match=message):
        begin(host, ["cycles"])


def test_vpmus_mode_can_be_set_only_before_the_first_guest():
    host = host_with(1)
    host.vpmu.mode = Mode.SELF
    with pytest.raises(AgentError, match="while guests exist"):
        vpmu.change_mode(Xen(host), Mode.ALL)
    host.xl.destroy(host.xl.domains[1])
    vpmu.change_mode(Xen(host), Mode.ALL)
    assert vpmu.current_mode(Xen(host)) is Mode.ALL
