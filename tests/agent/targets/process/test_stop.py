"""A snapshot holds a process still, and its calls do not notice."""

import time

import psutil

from agent.targets.process.status import read_usage, threads_of
from agent.targets.process.stop import stop_threads
from tests.agent.targets.process import builds
from tests.agent.targets.process.runs import attaches, eventually, started


def test_every_thread_stands_still_and_then_goes_on_with_all_its_signals(tmp_path):
    with started(tmp_path, [builds.side_effects(), "signal_storm"]) as process:
        for _ in range(10):
            with stop_threads(process.pid) as stop:
                assert sorted(stop.registers) == sorted(threads_of(process.pid))
                before = list(map(read_usage, stop.registers))
                time.sleep(0.002)
                assert list(map(read_usage, stop.registers)) == before
        process.terminate()
        sent, received = map(int, process.stdout.read().split())
    assert sent == received > 0


def test_a_thread_in_a_timed_wait_is_left_asleep(tmp_path):
    with started(tmp_path, [builds.side_effects(), "timeout", 1000]) as process:
        target = psutil.Process(process.pid)
        eventually(lambda: target.status() == psutil.STATUS_SLEEPING)
        with stop_threads(process.pid) as stop:
            assert stop.asleep == {process.pid}
            assert not stop.woken()
            process.kill()
            process.wait()
            assert stop.woken() == {process.pid}


@attaches
def test_no_transfer_is_cut_short(tmp_path):
    with started(tmp_path, [builds.side_effects(), "transfers", 1000]) as process:
        for _ in range(30):
            with stop_threads(process.pid) as stop:
                assert stop.registers
            time.sleep(0.001)
        process.terminate()
        assert process.stdout.read() == "0\n"
