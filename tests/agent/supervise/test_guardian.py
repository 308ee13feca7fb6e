"""The guardian with a worker that holds nothing real. tests/agent/targets/xen has it on Xen."""

import os
import signal
import time

import psutil
import pytest

from agent.base.clock import Clock
from agent.base.errors import AgentError
from agent.supervise.claims import ClaimDirectory
from agent.supervise.guardian import Guardian
from agent.supervise.worker import Worker, shared_integer
from tests.waiting import wait_until


class Reporter(Worker):
    """Each slice is its process id and its frequency."""

    def __init__(self):
        super().__init__(Clock())
        self.rescues = 0

    def work(self, frequency):
        time.sleep(0.005)
        return f"{os.getpid()} {frequency}".encode()

    def end(self):
        return b"0 0"

    def rescue(self):
        self.rescues += 1


def hear(guardian, wanted=lambda pid, frequency: True):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        for words in filter(None, guardian.take()):
            if wanted(*(said := tuple(map(int, words.split())))):
                return said
        time.sleep(0.005)
    raise TimeoutError


def test_frequencies_reach_the_child_and_its_last_results_come_back():
    guardian = Guardian(Reporter(), 1)
    child, _ = hear(guardian)
    assert os.getpgid(child) == child
    guardian.frequency = 2
    assert hear(guardian, lambda _, frequency: frequency == 2) == (child, 2)
    guardian.stop()
    assert guardian.take()[-1] == b"0 0"
    assert guardian.drained
    assert not psutil.pid_exists(child)


def test_the_child_waits_for_a_parent_that_is_late_twice_running(monkeypatch):
    class Waits(Reporter):
        def suspend(self):
            suspended[0] = True

    monkeypatch.setattr("agent.supervise.guardian._BACKLOG_SECONDS", 0.1)
    suspended = shared_integer()
    guardian = Guardian(Waits(), 1)
    started = guardian.last_heard
    wait_until(lambda: guardian.last_heard > started + 0.3)
    guardian.take()
    wait_until(lambda: suspended[0])
    guardian.frequency = 2
    hear(guardian, lambda _, frequency: frequency == 2)
    guardian.stop()


def test_a_killed_child_is_rescued_and_replaced():
    guardian = Guardian(worker := Reporter(), 1)
    child, _ = hear(guardian)
    os.kill(child, signal.SIGKILL)
    hear(guardian, lambda pid, _: pid != child)
    assert (worker.rescues, guardian.restarts) == (1, 1)
    guardian.stop()


def test_a_stalled_child_is_dead_before_the_rescue():
    class Stalls(Reporter):
        def work(self, frequency):
            time.sleep(60 if frequency == 2 else 0)
            return super().work(frequency)

        def rescue(self):
            alive_at_rescue.append(psutil.pid_exists(child))
            guardian.frequency = 3

    alive_at_rescue = []
    guardian = Guardian(Stalls(), 1)
    child, _ = hear(guardian)
    guardian.frequency = 2
    hear(guardian, lambda _, frequency: frequency == 3)
    guardian.stop()
    assert alive_at_rescue == [False, False]


def test_a_childs_error_is_raised_in_the_parent():
    class Fails(Reporter):
        def begin(self, frequency):
            raise AgentError("no such luck")

    guardian = Guardian(worker := Fails(), 1)
    with pytest.raises(AgentError, match="no such luck"):
        hear(guardian)
    assert worker.rescues == 1


def test_a_child_that_always_dies_is_given_up():
    class Dies(Reporter):
        def begin(self, frequency):
            os._exit(1)

    with pytest.raises(AgentError, match="keeps dying"):
        hear(Guardian(Dies(), 1))


def test_the_child_keeps_none_of_our_files_open():
    reading, writing = os.pipe()
    guardian = Guardian(Reporter(), 1)
    hear(guardian)
    os.close(writing)
    os.set_blocking(reading, False)
    assert os.read(reading, 1) == b""
    os.close(reading)
    guardian.stop()


def test_only_a_claim_without_a_live_owner_is_abandoned(tmp_path):
    claims = ClaimDirectory(tmp_path)
    claim = claims.create("pause", {"domain": 7})
    claim.scratch[0] = 42
    assert list(claims.abandoned()) == []
    claim.close()
    [found] = claims.abandoned()
    assert (found.details["domain"], found.scratch[0]) == (7, 42)
    assert list(claims.abandoned()) == []
    found.drop()
    assert claims.count() == 0


def test_a_claim_from_another_boot_is_dropped(tmp_path, monkeypatch):
    claims = ClaimDirectory(tmp_path)
    claims.create("pause", {}).close()
    (tmp_path / "boot").write_text("another")
    monkeypatch.setattr("agent.supervise.claims._BOOT_ID", tmp_path / "boot")
    assert list(claims.abandoned()) == []
    assert claims.count() == 0
