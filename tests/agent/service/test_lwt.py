"""The daemon serves and pushes await stacks, and counts stalls."""

import gzip

import pytest

from agent.base.units import SECOND
from agent.profile.stalls import find_stalls
from agent.recording.facts import LONG_STALL
from tests.agent.service.harness import LISTEN
from tests.agent.service.pushing import drain, start
from tests.symbolize.lwt.waiting import Scenario, build

pytestmark = pytest.mark.long


def create(harness, scenario):
    elf = build(5, scenario, harness.folder)
    harness.create("web", elf, speed=10, memory_mib=64, head_start=3_000_000)


def test_a_pull_can_have_await_stacks(harness):
    create(harness, Scenario.SPLIT)
    harness.start(LISTEN)
    harness.run(0.5)
    page = "/debug/pprof/profile?domain=web&seconds=1&await="

    reply = harness.while_running(harness.request, page + "1")

    assert b"Waiting.handle_order." in gzip.decompress(reply.body)
    assert harness.request(page + "yes").status == 400


def test_pushes_can_have_await_stacks(harness, server):
    create(harness, Scenario.SPLIT)
    start(harness, server, "await_stacks = true")
    harness.run(1.5)
    drain(harness)

    names = [[name.partition(".(")[0] for name in stack] for stack in server.stacks(harness.folder)]
    assert ["Waiting.serve", "Waiting.handle_user", "Waiting.query"] in [each[:3] for each in names]


def test_the_metrics_count_the_stalls_in_the_windows(harness):
    harness.start('window = "1s"')
    # Unless virtual time is well ahead of the date, a slow machine shifts each window's start.
    harness.host.sleep_until(harness.host.now() + 3600 * SECOND)
    create(harness, Scenario.STALLS)
    harness.run(4)

    metrics = harness.metrics()
    lengths = [s.length for s in find_stalls(harness.profile()) if s.length > LONG_STALL]

    assert metrics("lwt_stalls_total", domain="web") == len(lengths) >= 4
    assert metrics("lwt_stall_seconds_total") == pytest.approx(sum(lengths) / 1e9, rel=0.001)
