"""What holds for every source, whatever it samples on."""

import io

import pytest

from agent.base.units import SECOND
from agent.capture.events import EventSource
from agent.capture.source import Capture
from agent.capture.timer import TimerSource
from agent.profile.load import load_profile
from agent.recording.recorder import Recorder
from agent.targets.image_options import ImageOptions
from agent.targets.xen.counters.events import parse_events
from agent.targets.xen.counters.plan import make_plan
from agent.targets.xen.host import VirtualHost
from agent.targets.xen.hypervisor import xen_module
from agent.targets.xen.subject import DomainSubject
from hypercall.domains import find_domain
from sim.host import SimulatedHost


def timer(host):
    return TimerSource(host.runner, SECOND)


def events(host):
    plan = make_plan(host, (), parse_events(["cycles"], 50_000_000), SECOND, addresses=True)
    return EventSource(host, plan, xen_module(host, None))


class Run:
    """Two guests, each with a recorder."""

    def __init__(self, new_source):
        self.xen = SimulatedHost()
        host = VirtualHost(self.xen)
        self.source, self.captures, self.streams = new_source(host), [], []
        for name in ("web", "dns"):
            self.xen.xl.create(name, speed=0.05, memory_mib=16, head_start=100_000)
            subject = DomainSubject(host, find_domain(host.xen, name), ImageOptions())
            self.streams.append(io.BytesIO())
            recorder = Recorder(self.streams[-1], self.source.header(subject, 99))
            self.captures.append(Capture(subject, recorder, 99))

    def profile(self, index):
        self.captures[index].sink.finish(lines=False)
        return load_profile([io.BytesIO(self.streams[index].getvalue())])


@pytest.fixture(params=[timer, events])
def run(request):
    run = Run(request.param)
    yield run
    assert (run.xen.mappings, run.xen.xenoprof.sampling, run.xen.trace.enabled) == (0, False, False)
    assert [
        domain.pause_count for domain in run.xen.xl.domains.values() if domain.pause_count
    ] == []


def test_one_guests_end_leaves_the_other_its_whole_run_and_each_note_once(run):
    run.xen.xl.at(run.xen.now() + SECOND // 2, lambda: run.xen.xl.crash(run.xen.xl.domains[1]))
    run.source.run(run.captures, lambda: False)
    assert [capture.ending for capture in run.captures] == ["crashed", ""]
    profile = run.profile(1)
    assert profile.tally.duration == pytest.approx(SECOND, rel=0.01)
    assert len(profile.facts("note")) == len(set(profile.facts("note")))


def test_a_failing_sink_ends_the_run_and_the_other_sink_gets_its_last_batch(run):
    run.captures[0].sink.add = lambda batch: 1 / 0
    with pytest.raises(ZeroDivisionError):
        run.source.run(run.captures, lambda: False)
    assert (run.captures[1].ending, run.captures[1].failure) == ("", None)
    assert run.profile(1).tally.duration == pytest.approx(SECOND / 4, rel=0.01)
