"""A process's recording carries its memory use."""

import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

from agent.base.errors import AgentError
from agent.profile.load import load_profile
from agent.profile.memory.series import all_series
from tests.agent.targets.process import builds, runs
from tests.symbolize.heap.holders import Holders, program
from tests.waiting import wait_until

pytestmark = pytest.mark.slow


@contextmanager
def recording(folder, *command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    argv = runs.agent_argv("--", *command)
    with subprocess.Popen(argv, cwd=folder, env=runs.ENVIRONMENT, **pipes) as agent:
        try:
            yield agent
        finally:
            agent.send_signal(signal.SIGTERM)
            agent.communicate()


def readings(folder):
    with suppress(AgentError, OSError):
        return [
            reading
            for series in all_series(load_profile([folder / runs.RECORDING]))
            for reading in series.readings
        ]
    return []


@pytest.mark.parametrize("version", [4, 5])
def test_the_readings_agree_with_the_programs_own(tmp_path, version):
    with recording(tmp_path, program(version, stripped=True)) as agent:
        holders = Holders(agent)
        holders.tell("grow")
        own = holders.counts
        counts = own["minor_collections"], own["major_collections"]
        wait_until(lambda: any(each[-2:] == counts for each in readings(tmp_path)[-1:]), step=0.1)
    last = readings(tmp_path)[-1]
    assert last.ocaml_heap == pytest.approx(own["heap"], rel=0.01)
    assert 8 * last.minor_words == pytest.approx(own["minor"], rel=0.01)
    assert last.size > own["live"] and last.c_heap > 100 * 4096


def test_only_the_last_program_of_a_process_counts(tmp_path):
    with recording(tmp_path, builds.ocaml("ocaml4-holders")) as agent:
        holders = Holders(agent)
        for _ in range(5):
            holders.tell("grow")
        before = holders.counts["major_collections"]

        def counts():
            return {each.major_collections for each in readings(tmp_path)}

        wait_until(lambda: before in counts(), step=0.1)
        holders.tell("exec")
        after = holders.counts["major_collections"]
        wait_until(lambda: before not in counts() and after in counts(), step=0.1)
    assert max(counts()) == after < before
