"""Each vCPU's running, waiting and blocked time in timer recordings."""

import io
import json
from collections import Counter

import pytest

from agent.profile.filters import Filters, apply_filters
from agent.profile.load import load_profile
from agent.profile.states import States, state_lines, states
from agent.profile.time_range import parse_time
from agent.recording.facts import Batch, StateTally, Tally
from agent.recording.recorder import Recorder
from hypercall.xentrace_records import Runstate
from sim.host import SimulatedHost
from tests.agent.recordings import make_header, make_recording
from tests.agent.targets.xen.counters.test_commands import run

MS = 1_000_000


def load(data):
    return load_profile([io.BytesIO(data)])


def recording(*batches, paused_time=0, **header):
    """Each batch lasts a second, and is a list of its vCPUs' times in milliseconds."""
    stream = io.BytesIO()
    recorder = Recorder(stream, make_header(**header))
    for vcpus in batches:
        times = [time * MS for vcpu in vcpus for time in StateTally(1000, *vcpu)]
        states = Counter(dict(enumerate(times)))
        recorder.add(Batch([], Tally(1000 * MS, 99, paused_time=paused_time * MS, states=states)))
    recorder.finish()
    return stream.getvalue()


def test_the_times_of_a_guest_that_competes_are_those_of_the_simulator(tmp_path, monkeypatch):
    host = SimulatedHost()
    vcpu = host.xl.create("web", cpus=frozenset({1})).vcpus[0]
    host.xl.create("rival", cpus=frozenset({1}), speed=1.5)
    monkeypatch.setattr("sim.open_host", lambda *_, **__: host)
    run("record", "--simulate", "-D", "web", "-d", "2", "-o", tmp_path / "web.unikprof")
    times = states(load_profile([tmp_path / "web.unikprof"]))["web", 0]
    truth = [vcpu.time_in(state, host.now()) / host.now() for state in Runstate]
    assert [time / sum(times) for time in times] == pytest.approx(truth, abs=0.025)
    assert min(truth[:3]) > 0.05
    document = json.loads(run("report", tmp_path / "web.unikprof", "--format", "json"))
    shown = [(each["name"], each["value"], each["label"]) for each in document["counters"]]
    assert shown == [(name, time, "simulated") for name, time in times._asdict().items()]


@pytest.mark.parametrize(
    ("found", "paused_time", "expected"),
    [
        pytest.param((400, 0, 630, 0), 0, (400, 0, 600, 0), id="chance invents no waiting"),
        pytest.param((100, 100, 900, 0), 0, (100, 0, 900, 0), id="on the sampler's CPU"),
        pytest.param((970, 0, 0, 0), 20, (970, 0, 0, 30), id="busy, and paused by us"),
        pytest.param((500, 0, 0, 480), 0, (500, 0, 0, 500), id="paused by another"),
        pytest.param((500, 480, 0, 0), 0, (500, 500, 0, 0), id="never asleep"),
    ],
)
def test_what_xen_did_not_count_as_running_is_shared_out(found, paused_time, expected):
    (times,) = states(load(recording([found], paused_time=paused_time))).values()
    assert times == States._make(time * MS for time in expected)


def test_a_range_of_time_has_its_own_times():
    profile = load(recording([(1000, 0, 0, 0)], [(0, 0, 1000, 0)]))
    later = apply_filters(profile, Filters(since=parse_time("500ms")))
    assert list(states(later).values()) == [(500 * MS, 0, 1000 * MS, 0)]


def test_reports_say_how_each_time_is_known_and_add_up_many_vcpus():
    busy, idle = (1000, 0, 0, 0), (0, 0, 1000, 0)
    rest = "waiting 0.0%, blocked {}%, paused 0.0% (sampled)"
    two = load(recording([busy], name="a") + recording([idle], name="b"))
    assert state_lines(two, verbose=False) == [
        ("vCPU 0", "a: running 100.0% (measured); " + rest.format("0.0")),
        ("vCPU 0", "b: running 0.0% (measured); " + rest.format("100.0")),
    ]
    many = load(recording([busy, *[idle] * 4]))
    line = "all 5: running 20.0% (measured); " + rest.format("80.0")
    assert state_lines(many, verbose=False) == [("vCPUs", line)]
    assert len(state_lines(many, verbose=True)) == 5
    assert state_lines(load(make_recording(["a"])), verbose=True) == []
