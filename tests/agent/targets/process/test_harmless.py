"""The target behaves as if we were not there."""

import contextlib
import multiprocessing
import operator
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import agent.cli.attach
import agent.cli.commands.record
import agent.cli.recording_run
import agent.targets.process.subject  # noqa: F401 (so that each forked agent starts at once)
from agent.cli.main import main
from agent.supervise.child import PROCESS_NAME
from agent.targets.process.maps import code_mappings
from symbolize.image import open_image
from symbolize.runtimes import build_table
from tests.agent.targets.process import builds
from tests.agent.targets.process.runs import (
    agent_argv,
    attaches,
    either_way,
    eventually,
    prefix_for,
    record,
    started,
)

slow = pytest.mark.slow
FAST = 4999


def record_side_effects(folder, way, name, seconds):
    command = builds.side_effects(), name, seconds
    return record(folder, "--", *command, frequency=FAST, prefix=prefix_for(way))


@either_way
def test_no_transfer_is_cut_short_and_each_counts_for_its_caller(tmp_path, way):
    stacks = record_side_effects(tmp_path, way, "transfers", 0.2)
    assert stacks.output == "ready\n0\n"
    assert all(stacks.seconds("main", "transfers", call) > 0 for call in ("write", "getrandom"))


@slow
@either_way
def test_an_ignored_signal_ends_no_wait(tmp_path, way):
    assert record_side_effects(tmp_path, way, "children", 0.1).output == "0\n"


@slow
def test_a_traced_command_is_left_as_it_was_when_the_duration_ends(tmp_path):
    command = builds.side_effects(), "state_after_waiting"
    argv = [*prefix_for("traced"), *agent_argv("-d", 0.2, "--", *command)]
    with started(tmp_path, argv, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as agent:
        assert any("Waiting for 'side_effects' to exit" in line for line in agent.stderr)
        output, _ = agent.communicate("\n")
    assert output.split() == ["1", "TracerPid:", "0", "SigBlk:", "0" * 16]


@slow
@either_way
def test_a_thread_caught_falling_asleep_gets_no_eintr(tmp_path, way):
    stacks = record_side_effects(tmp_path, way, "short_sleeps", 0.3)
    assert stacks.seconds("epoll_wait") > 0
    assert stacks.output == "0\n"


@slow
@either_way
def test_a_real_signal_still_interrupts_a_call(tmp_path, way):
    stacks = record_side_effects(tmp_path, way, "woken", 0.3)
    assert stacks.seconds("epoll_pwait") > 0
    assert stacks.output == "0\n"


@slow
@attaches
def test_a_sleeper_is_not_woken(tmp_path):
    with started(tmp_path, [builds.side_effects(), "timeout", 1000]) as process:
        target = psutil.Process(process.pid)
        eventually(lambda: target.status() == psutil.STATUS_SLEEPING)
        switches = target.num_ctx_switches()
        stacks = record(tmp_path, "--idle", "--pid", process.pid, "-d", 0.3)
        assert target.num_ctx_switches() == switches
    assert all(stack[-3:] == ("main", "timeout", "epoll_wait") for stack in stacks.idle)
    assert stacks.idle


@slow
@attaches
def test_job_control_stops_and_continues_the_target(tmp_path):
    with started(tmp_path, [builds.side_effects(), "signal_storm"]) as process:
        argv = agent_argv("--idle", "--pid", process.pid, frequency=FAST)
        with subprocess.Popen(argv, stdout=subprocess.DEVNULL, cwd=tmp_path) as sampling:
            eventually(lambda: _sampler_of(sampling.pid))
            target = psutil.Process(process.pid)
            for _ in range(20):
                process.send_signal(signal.SIGSTOP)
                assert os.waitid(os.P_PID, process.pid, os.WSTOPPED).si_status == signal.SIGSTOP
                before = target.cpu_times()
                time.sleep(0.03)
                assert sum(target.cpu_times()) - sum(before) < 0.025
                process.send_signal(signal.SIGCONT)
                time.sleep(0.01)
            _assert_no_signal_was_lost(process)
        assert sampling.returncode == 0


@slow
def test_a_traced_command_obeys_job_control_and_outlives_its_sampler(tmp_path):
    command = builds.side_effects(), "signal_storm"
    with started(tmp_path, [*prefix_for("traced"), *agent_argv("--", *command)]) as agent:
        [target] = (c for c in psutil.Process(agent.pid).children() if c.name() == "side_effects")
        target.suspend()
        eventually(lambda: _stands_still(target))
        target.resume()
        _assert_every_thread_goes_on(target.pid)
        _sampler_of(agent.pid).kill()
        _assert_every_thread_goes_on(target.pid)
        _assert_no_signal_was_lost(agent)


def _stands_still(process):
    before = process.num_ctx_switches()
    time.sleep(0.05)
    return process.status() != psutil.STATUS_RUNNING and process.num_ctx_switches() == before


@slow
@pytest.mark.parametrize("kills", [12, pytest.param(200, marks=pytest.mark.long)])
@attaches
def test_random_kills_leave_the_target_running_and_lose_no_signal(tmp_path, monkeypatch, kills):
    chance = random.Random(6)
    with started(tmp_path, [builds.side_effects(), "signal_storm"]) as process:
        _build_tables_once(monkeypatch, process.pid)
        for _ in range(kills):
            parent = _fork_agent(tmp_path, process.pid)
            sampler = eventually(lambda parent=parent: _sampler_of(parent.pid))
            time.sleep(chance.uniform(0.005, 0.03))
            for victim in chance.choice(
                [[parent], [sampler], [parent, sampler], [sampler, parent]]
            ):
                with contextlib.suppress(psutil.NoSuchProcess):
                    victim.kill()
            _assert_every_thread_goes_on(process.pid)
            parent.kill()
            parent.join()
            # An orphaned sampler uses up its leases, and the next agent would find it in its way.
            eventually(lambda parent=parent: not _kill_session(parent.pid))
        _assert_no_signal_was_lost(process)


@slow
@attaches
def test_a_stopped_sampler_does_not_keep_the_target(tmp_path):
    with started(tmp_path, [builds.side_effects(), "signal_storm"]) as process:
        parent = _fork_agent(tmp_path, process.pid)
        for _ in range(3):
            sampler = eventually(lambda: _sampler_of(parent.pid))
            time.sleep(0.05)
            with contextlib.suppress(psutil.NoSuchProcess):
                sampler.suspend()
            _assert_every_thread_goes_on(process.pid)
        _assert_no_signal_was_lost(process)
        parent.join()
        assert parent.exitcode == 0


def _build_tables_once(monkeypatch, pid):
    """Each forked agent would spend most of its short life on the table of libc."""
    paths = {mapping.path for mapping in code_mappings(pid) if mapping.inode}
    tables = {path: build_table(open_image(Path(path))) for path in paths}
    monkeypatch.setattr(
        "symbolize.address_space.build_table",
        lambda image: tables.get(str(image.path)) or build_table(image),
    )


def _kill_session(session):
    """Returns whether any of its processes was still alive."""
    alive = False
    for pid in psutil.pids():
        with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
            if os.getsid(pid) == session and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                os.kill(pid, signal.SIGKILL)
                alive = True
    return alive


def _fork_agent(folder, pid):
    def become_agent():
        os.setsid()
        sys.argv[1:] = ["--pid", str(pid), "-F", "9999", "-o", str(folder / "run.unikprof")]
        main()

    parent = multiprocessing.get_context("fork").Process(target=become_agent)
    parent.start()
    return parent


def _sampler_of(pid):
    for child in psutil.Process(pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if child.name() == PROCESS_NAME:
                return child
    return None


def _assert_every_thread_goes_on(pid):
    def cpu_times():
        files = sorted(Path(f"/proc/{pid}/task").glob("*/schedstat"))
        return [int(file.read_text().split()[0]) for file in files]

    goals = [cpu_time + 2_000_000 for cpu_time in cpu_times()]
    eventually(lambda: all(map(operator.gt, cpu_times(), goals)), seconds=10)


def _assert_no_signal_was_lost(process):
    process.terminate()
    sent, received = map(int, process.stdout.read().split())
    assert sent == received > 0
