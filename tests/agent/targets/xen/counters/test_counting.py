"""Whole runs on the simulator, through the same hypercalls as on Xen."""

from contextlib import closing

import pytest

import sim
from agent.base.errors import AgentError
from agent.cli.doctor import counters as checks
from agent.cli.stat_run import choose_domains, joined
from agent.cli.stat_table import by_subject
from agent.targets.xen.counters import tracing
from agent.targets.xen.counters.counting import Counting
from agent.targets.xen.counters.events import parse_events
from agent.targets.xen.counters.plan import make_plan
from agent.targets.xen.counters.report import DISAGREEMENT, Label
from agent.targets.xen.host import VirtualHost
from hypercall import xenoprof
from hypercall.topology import scheduling_groups
from hypercall.xen import Xen
from hypercall.xentrace import TraceOp, trace_op
from hypercall.xentrace_records import Runstate
from sim.counters.xentrace import TRC_ALL
from sim.host import SimulatedHost
from tests.guests import build

MS = 1_000_000


def host_with(*places, **settings):
    """A slow stand-in on each of these CPUs."""
    host = SimulatedHost(**settings)
    for number, cpu in enumerate(places):
        rates = (("instructions", 1.0 + number),)
        host.xl.create(f"guest{number}", cpus=frozenset({cpu}), speed=1.0, events_per_cycle=rates)
    return host


def begin(host, events=(), duration=400 * MS, period=None):
    virtual = VirtualHost(host)
    plan = make_plan(
        virtual, choose_domains(virtual.xen, ()), parse_events(events, period), duration
    )
    return Counting(virtual, plan)


def finish(counting):
    with closing(counting):
        (report,) = joined(counting.follow(100 * MS, lambda: False))
    return report


def values(report, domain, number=0):
    return {name: value.amount for name, value in by_subject(report)[domain, number].items()}


def assert_left_as_found(host):
    assert (host.trace.enabled, host.trace.event_mask, host.mappings) == (False, TRC_ALL, 0)
    assert not host.xenoprof.sampling
    assert not xenoprof.in_use(Xen(host))


def test_times_and_switches_match_the_simulators():
    host = host_with(1, 1)
    vcpu, left = host.xl.domains[1].vcpus[0], []
    counting = begin(host)
    before = [vcpu.time_in(state, host.now()) for state in Runstate]
    host.scheduler.listeners.append(lambda v, old, new: v is vcpu and not old and left.append(new))
    host.xl.at(host.now() + 150 * MS, lambda: host.xl.pin(vcpu, {2}))
    figures = values(finish(counting), 1)
    for name, state in zip(("running", "waiting", "blocked"), Runstate, strict=False):
        truth = vcpu.time_in(state, host.now()) - before[state]
        assert figures[name] == pytest.approx(truth, abs=MS / 10)
    assert figures["context-switches"] == left.count(Runstate.RUNNABLE) + left.count(
        Runstate.BLOCKED
    )
    assert (figures["migrations"], figures["unknown"]) == (1, 0)
    assert figures["tsc-cycles"] == pytest.approx(2.5 * figures["running"])
    assert_left_as_found(host)


def test_vcpus_that_never_switch_are_accounted_for():
    host = SimulatedHost()
    host.xl.create("idle", build("c-idle"), vcpus=2, head_start=100_000)
    host.sleep_until(MS)
    report = finish(begin(host))
    assert values(report, 1, 0)["blocked"] == pytest.approx(400 * MS, rel=0.002)
    assert values(report, 1, 1)["paused"] == pytest.approx(400 * MS, rel=0.002)


def test_a_samplers_pauses_are_not_the_guests_switches():
    host = SimulatedHost()
    guest = host.xl.create("busy", build("c-split"), speed=0.01)
    counting = begin(host)
    for tick in range(1, 51):
        host.xl.at(host.now() + tick * MS, lambda: host.xl.pause(guest))
        host.xl.at(host.now() + tick * MS + 20_000, lambda: host.xl.unpause(guest))
    figures = values(finish(counting), 1)
    assert (figures["context-switches"], figures["pauses"]) == (0, 50)
    assert figures["paused"] == pytest.approx(50 * 20_000, rel=0.01)


def test_a_full_ring_gives_an_unknown_share_and_then_recovers(monkeypatch):
    monkeypatch.setattr(tracing, "_RING_PAGES", 1)
    host = host_with(1, 1)
    counting = begin(host, duration=None)
    host.sleep_until(host.now() + 2000 * MS)
    (overrun,) = counting.take()
    figures = values(overrun, 1)
    assert figures["unknown"] > 500 * MS
    assert 0 < figures["running"] < figures["cpu-time"]
    parts = sum(figures[name] for name in ("running", "waiting", "blocked", "unknown"))
    assert parts == pytest.approx(2000 * MS, rel=0.002)
    for _ in range(12):  # enough for the ring to wrap
        host.sleep_until(host.now() + 100 * MS)
        later = values(counting.take()[0], 1)
    assert later["unknown"] == 0
    assert later["running"] == pytest.approx(later["cpu-time"], abs=MS / 10)
    counting.close()


def sharing_a_core():
    host = host_with(2, 2)
    host.topology.granularity = "core"
    smp = host.xl.create("smp", build("c-smp"), vcpus=2, speed=0.1, head_start=20_000)
    for vcpu in smp.vcpus:
        host.xl.pin(vcpu, {2 + vcpu.number})
    return host


def test_core_scheduling_gives_the_same_figures_whichever_thread_writes_the_records():
    hosts = [sharing_a_core() for _ in range(2)]
    hosts[0].topology.group_of = lambda cpu: [cpu]
    plain, by_core = (finish(begin(host, duration=200 * MS)) for host in hosts)
    assert (by_core.notes, by_core.figures) == ([], plain.figures)
    for vcpu in ((1, 0), (2, 0), (3, 0), (3, 1)):
        figures = values(by_core, *vcpu)
        assert (figures["migrations"], figures["unknown"]) == (0, 0)
        assert figures["running"] == pytest.approx(figures["cpu-time"], abs=MS / 10)


def test_a_loss_on_one_thread_of_a_core_invents_nothing_on_the_other(monkeypatch):
    monkeypatch.setattr(tracing, "_RING_PAGES", 1)
    host = sharing_a_core()
    with closing(begin(host, duration=None)) as counting:
        host.sleep_until(host.now() + 1500 * MS)
        (report,) = counting.take()
    figures = values(report, 3)
    assert (report.notes, figures["migrations"]) == ([], 0)
    assert 0 < figures["running"] < figures["cpu-time"] < figures["running"] + figures["unknown"]


def test_a_trace_that_contradicts_itself_gives_way_to_cpu_time():
    host = sharing_a_core()
    host.topology.has_hypfs = False
    report = finish(begin(host))
    assert report.notes == [DISAGREEMENT]
    figures = values(report, 1)
    assert figures.keys() == {"running", "unknown", "cpu-time"}
    assert figures["running"] == figures["cpu-time"]
    assert figures["running"] + figures["unknown"] == report.end - report.start


@pytest.mark.parametrize("difference", [-20 * MS, 20 * MS])
def test_times_that_disagree_with_xens_are_struck_out(difference):
    host = host_with(1, 1)
    counting = begin(host)
    host.xl.domains[1].vcpus[0].times[Runstate.RUNNING] += difference
    report = finish(counting)
    report.check_times()
    assert report.notes == [DISAGREEMENT]
    assert values(report, 1)["running"] == values(report, 1)["cpu-time"]
    assert ("waiting" in values(report, 1), "waiting" in values(report, 2)) == (False, True)


@pytest.mark.parametrize(
    ("granularity", "group"), [("cpu", None), ("core", [2, 3]), ("socket", [0, 1, 2, 3])]
)
def test_cpus_are_grouped_as_xen_groups_them(granularity, group):
    host = SimulatedHost()
    host.topology.granularity = granularity
    assert scheduling_groups(Xen(host)).get(2) == group


def test_a_running_trace_is_left_alone():
    host = host_with(1)
    trace_op(Xen(host), TraceOp.SET_SIZE, size=32)
    report = finish(begin(host))
    assert "in use by someone else" in report.notes[0]
    assert list(values(report, 1)) == ["running"]
    assert (host.trace.enabled, host.trace.event_mask, host.mappings) == (True, TRC_ALL, 0)


def test_buffers_from_an_earlier_run_are_used_again():
    host = host_with(1)
    finish(begin(host, duration=10 * MS))
    assert values(finish(begin(host)), 1)["context-switches"] > 0


def test_without_xentrace_it_falls_back_to_cpu_time_and_says_so():
    host = host_with(1, xentrace=False)
    report = finish(begin(host))
    assert "built without xentrace" in report.notes[0]
    truth = host.xl.domains[1].cpu_time(host.now())
    assert values(report, 1) == {"running": pytest.approx(truth, abs=MS / 10)}


def test_cpu_time_that_steps_back_gives_no_negative_figure_and_is_not_counted_twice():
    host = host_with(1, xentrace=False)
    guest, seen = host.xl.domains[1], []
    host.sleep_until(50 * MS)
    host.xl.pause(guest)
    with closing(begin(host, duration=None)) as counting:
        for step in (-300, 1000):
            guest.vcpus[0].times[Runstate.RUNNING] += step
            seen.append(values(counting.take()[0], 1)["running"])
    assert seen == [0, 700]


def test_xenoprof_samples_several_guests_and_events_at_once():
    host = host_with(1, 1)
    report = finish(begin(host, ["cycles,instructions"], period=500_000))
    for domain in (1, 2):
        truth = host.pmu.truth(host.xl.domains[domain].vcpus[0])
        figures = by_subject(report)[domain, 0]
        assert figures["cycles"][:2] == (pytest.approx(truth[0], rel=0.02), Label.SAMPLED)
        assert figures["instructions"][:2] == (pytest.approx(truth[1], rel=0.02), Label.SAMPLED)
    assert_left_as_found(host)


def test_each_vcpu_has_its_own_ring():
    host = SimulatedHost()
    host.xl.create("smp", build("c-smp"), vcpus=2, speed=0.1, head_start=20_000)
    report = finish(begin(host, ["cycles"], duration=100 * MS))
    counts = [values(report, 1, vcpu)["cycles"] for vcpu in (0, 1)]
    assert counts == pytest.approx([250e6] * 2, rel=0.02)


def test_samples_that_do_not_fit_are_counted_as_lost():
    host = SimulatedHost()
    host.xl.create("busy", build("c-split"), vcpus=16, speed=0.01)
    counting = begin(host, ["cycles"], duration=None, period=200_000)
    host.sleep_until(host.now() + 100 * MS)
    figures = values(counting.take()[0], 1)
    counting.close()
    assert figures["lost-samples"] > 500
    assert figures["cycles"] / 200_000 + figures["lost-samples"] == pytest.approx(1250, abs=2)


def test_a_guest_that_dies_leaves_no_zombie_and_the_others_go_on():
    host = host_with(1, 2)
    counting = begin(host, ["cycles"], duration=None)
    host.xl.destroy(host.xl.domains[1])
    assert 1 in host.xl.domains
    (report,) = counting.take()
    assert (report.endings, report.gap > 0, 1 in host.xl.domains) == ({1: "destroyed"}, True, False)
    host.xl.at(host.now() + 150 * MS, lambda: host.xl.crash(host.xl.domains[2]))
    report = finish(counting)
    assert report.endings == {2: "crashed"}
    assert values(report, 2)["cycles"] > 2e8
    host.sleep_until(host.now() + 100 * MS)
    assert list(host.xl.domains) == [0]
    assert_left_as_found(host)


@pytest.mark.parametrize("calls", range(1, 15))
def test_teardown_works_wherever_the_set_up_was_cut_short(calls, monkeypatch):
    host = host_with(1)
    xen, made = Xen(host), iter(range(calls))

    def dying(*arguments):
        next(made)
        return Xen.call(xen, *arguments)

    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(xen, "call", dying)
        profiler = xenoprof.Profiler(xen)
        profiler.add_domain(1)
        profiler.start([xenoprof.CounterConfig(0x3C, 10**6)])
        profiler.stop()
        profiler.stop()
        profiler.stop()
    profiler.unmap()
    xenoprof.tear_down(xen)
    assert host.xl.domains[1].references == 0
    assert values(finish(begin(host, ["cycles"], duration=10 * MS)), 1)["cycles"] > 0


def test_another_profilers_xenoprof_is_not_touched():
    host = host_with(1)
    profiler = xenoprof.Profiler(Xen(host))
    profiler.start([xenoprof.CounterConfig(0x3C, 10**6)])
    with pytest.raises(AgentError, match="in use by another profiler"):
        begin(host, ["cycles"])
    assert host.xenoprof.sampling


@pytest.mark.parametrize(
    ("version", "reason"), [((4, 20), "built without xenoprof"), ((4, 22), "removed in Xen 4.22")]
)
def test_an_event_that_cannot_be_had_is_an_error(version, reason):
    with pytest.raises(AgentError, match=f"cannot count cycles: .*{reason}.*vpmu=on"):
        begin(host_with(1, version=version), ["cycles"])


def test_an_unknown_cpu_is_named_as_the_reason():
    host = host_with(1)
    host.xenoprof.cpu_supported = False
    with pytest.raises(AgentError, match="does not support this CPU"):
        begin(host, ["cycles"])


def test_counters_that_vpmu_holds_are_named_as_the_reason():
    host = host_with(1)
    host.xenoprof.pmu_taken = True
    with pytest.raises(AgentError, match="while vPMU or Xen's NMI watchdog uses them"):
        begin(host, ["cycles"])
    assert host.xl.domains[1].references == 0
    assert_left_as_found(host)


@pytest.mark.parametrize(
    ("events", "message"), [("r1,r2,r3,r4,r5", "at most 4 events"), ("r100c0", "8-bit event")]
)
def test_what_the_counters_cannot_do_is_refused(events, message):
    host = host_with(1)
    with pytest.raises(AgentError, match=message):
        begin(host, [events])
    assert_left_as_found(host)


def test_doctor_tells_which_sources_there_are():
    found = {check.subject: check for check in checks.sources(VirtualHost(sim.open_host()))}
    assert [check.ok for check in found.values()] == [True, True, None]
    assert "vpmu=on" in found["vPMU"].advice
    qubes = SimulatedHost(version=(4, 19), xentrace=False)
    assert [check.ok for check in checks.sources(VirtualHost(qubes))] == [None, None, None]


@pytest.mark.parametrize(("rate", "ok"), [(1.2, True), (20.0, False)])
@pytest.mark.slow
def test_the_self_check_judges_the_counts(rate, ok):
    host = SimulatedHost()
    rates = (("instructions", rate),)
    host.xl.create("light", speed=20.0, events_per_cycle=rates)
    verdicts = {check.subject: check.ok for check in checks.self_check(VirtualHost(host))}
    assert verdicts == {"Ledger": True, "Hardware events": ok}
