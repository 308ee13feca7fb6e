"""Await stacks and stalls, from a simulated guest (tests/guests/sources/waiting.ml) to a report."""

import io
import json
import re
from collections import Counter
from itertools import groupby

import pytest

from agent.base.units import MILLISECOND, SECOND
from agent.capture.source import Capture
from agent.capture.timer import TimerSource
from agent.profile.load import load_profile
from agent.profile.stalls import causes, find_stalls
from agent.recording.recorder import Recorder
from agent.targets.image_options import ImageOptions
from agent.targets.xen.host import VirtualHost
from agent.targets.xen.subject import DomainSubject
from hypercall.domains import find_domain
from sim.host import SimulatedHost
from symbolize.image import open_image
from tests.agent.recordings import counts_of
from tests.agent.targets.process import builds
from tests.symbolize.lwt.waiting import VERSIONS, Scenario, build, handler_shares, running
from tests.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("version", VERSIONS)
def test_two_handlers_of_one_function_get_their_shares(agent, tmp_path, version):
    elf = build(version, Scenario.SPLIT, tmp_path)
    assert agent("--simulate", "--elf", elf, "-F", 1999, "-d", 1.5, "-o", "a.unikprof").status == 0

    physical = agent("report", "a.unikprof", "-f", "folded", "--focus", "Waiting.digest")
    awaited = agent("report", "a.unikprof", "-f", "folded", "--await")

    assert "handle_" not in physical.output
    shares = handler_shares(counts_of(awaited.data))
    assert shares["user"] + shares["order"] >= 0.99
    assert shares["user"] / (shares["user"] + shares["order"]) == pytest.approx(0.7, abs=0.02)


@pytest.mark.long
def test_top_counts_work_towards_those_who_wait_for_it(agent, tmp_path):
    elf = build(5, Scenario.SPLIT, tmp_path)

    top = agent("top", "--simulate", "--elf", elf, "-d", 0.2, "--await", "--sort", "total")

    assert re.search(r" 0\.0% +[1-9]\d\.\d% .*Waiting\.handle_user\.", top.output)


@pytest.mark.long
@pytest.mark.parametrize("version", [4, 5])
def test_a_process_has_await_stacks(agent, tmp_path, version):
    """On a loaded machine, a run may have no sample that was walked in time."""
    handlers = set()

    def has_seen_both():
        assert (
            agent("--pid", process.pid, "-F", 999, "-d", 1, "--await", "-o", "a.folded").status == 0
        )
        handlers.update(handler_shares(counts_of((tmp_path / "a.folded").read_bytes())))
        return handlers >= {"user", "order"}

    with running(builds.ocaml_argv(f"ocaml{version}-waiting")) as process:
        wait_until(has_seen_both)


def record_with_truth(elf, seconds):
    """Also gives the start and the end of each stall by the guest's own record, in Unix time."""
    host = SimulatedHost(seed=1)
    guest = host.xl.create("web", elf, cpus=frozenset([1]), head_start=3_000_000)
    virtual, stream, seen = VirtualHost(host), io.BytesIO(), []
    subject = DomainSubject(virtual, find_domain(virtual.xen, "web"), ImageOptions())
    flag = open_image(elf).symbols.find("stalling").address

    def look():
        seen.append((host.now(), any(guest.machine.read(flag, 8))))
        host.xl.at(host.now() + MILLISECOND, look)

    look()
    header = subject.header(99)
    capture = Capture(subject, recorder := Recorder(stream, header), 99)
    TimerSource(virtual.runner, seconds * SECOND).run([capture], lambda: False)
    recorder.finish(lines=False)
    runs = ([time for time, _ in run] for on, run in groupby(seen, lambda look: look[1]) if on)
    shift = header.started - capture.origin
    truth = [(times[0] + shift, times[-1] + shift) for times in runs]
    return load_profile([io.BytesIO(stream.getvalue())]), truth


@pytest.mark.parametrize(
    ("version", "scenario", "seconds"),
    [
        (5, Scenario.STALLS, 2),
        *(
            pytest.param(version, scenario, 12, marks=pytest.mark.long)
            for version in (4, 5)
            for scenario in Scenario
            if "STALLS" in scenario.name
        ),
    ],
)
def test_stalls_are_told_from_short_calls_of_the_same_function(
    tmp_path, version, scenario, seconds
):
    profile, truth = record_with_truth(build(version, scenario, tmp_path), seconds)
    stalls, tick = find_stalls(profile), SECOND // 99
    whole = [
        (start, end) for start, end in truth if end < profile.started + profile.duration - tick
    ]

    assert len(whole) >= 0.75 * seconds
    found = Counter()
    for stall, cause in zip(stalls, causes(profile, stalls), strict=True):
        if planned := [each for each in truth if each[0] < stall.end - tick < each[1]]:
            ((start, end),) = planned
            found[start, end] += 1
            assert stall.length == pytest.approx(end - start, abs=2 * tick)
            assert cause.task.name.startswith("Waiting.index.")
        else:
            # At the simulator's speed, a collection in a short call is a true stall.
            assert cause.gc_share > 0.5
    assert [found[each] for each in whole] == [1] * len(whole)


def test_the_summary_and_the_list_agree(agent, tmp_path):
    elf = build(5, Scenario.STALLS, tmp_path)

    recorded = agent("--simulate", "--elf", elf, "-d", 0.7, "-o", "a.unikprof")
    listed = json.loads(agent("report", "a.unikprof", "--stalls", "-f", "json").data)["stalls"]

    assert f"once, for {round(listed[0]['duration_ns'] / 1e6)} ms" in recorded.output
    assert [name.partition(".(")[0] for name in listed[0]["stack"][:3]] == [
        *("Waiting.serve", "Waiting.index", "Waiting.digest")
    ]
