"""Await stacks, stalls and `tasks` on real Xen."""

import json

import pytest

from tests.agent.recordings import counts_of
from tests.agent.targets.xen import runs
from tests.symbolize.lwt.waiting import STUCK, Scenario, build, handler_shares, stuck_tasks
from tests.waiting import wait_until


def report(lab, *options):
    return lab.run("unikprof-agent", "report", runs.RECORDING, *options).stdout


@pytest.mark.long
@pytest.mark.parametrize("version", [4, 5])
def test_the_handler_and_every_stuck_task_are_found(lab, tmp_path, version):
    guest = lab.create_guest(build(version, Scenario.STUCK, tmp_path, pace=100))

    runs.record(lab, guest, "--freq", 499, until=lambda found: found["samples"] > 1000)
    shares = handler_shares(counts_of(report(lab, "--await", "-f", "folded").encode()))
    folded = lab.run("unikprof-agent", "tasks", "-D", guest.name, "-f", "folded", "-o", "-").stdout

    assert shares["user"] > 0.9
    assert stuck_tasks(counts_of(folded.encode())).items() >= STUCK.items()
    assert not guest.is_paused()


@pytest.mark.long
@pytest.mark.parametrize("version", [4, 5])
def test_the_long_call_is_a_stall(lab, tmp_path, version):
    guest = lab.create_guest(build(version, Scenario.STALLS, tmp_path, pace=100))
    agent = runs.start(lab, guest)

    longest, *_ = wait_until(
        lambda: json.loads(report(lab, "--stalls", "-f", "json"))["stalls"], seconds=300, step=1
    )
    runs.stop(agent)

    assert longest["task"].startswith("Waiting.index.")
