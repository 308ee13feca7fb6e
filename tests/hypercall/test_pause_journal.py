"""Each state in which both processes can die, and what `pause_ownership` makes of it."""

import ctypes

import pytest

from hypercall.domains import get_domain
from hypercall.layouts import Domctl
from hypercall.pause import DomainPauser
from hypercall.pause_journal import JOURNAL, Ownership, Phase, pause_ownership
from tests.hypercall.hosts import Simulated


class Scenario:
    def __init__(self, guest="c-split"):
        self.host = Simulated()
        self.domain = self.host.create(guest)
        self.journal = ctypes.create_string_buffer(JOURNAL.size)
        self.pauser = DomainPauser(self.host.xen, self.domain, ctypes.addressof(self.journal))
        self.pauser.poll()

    def operator(self, command):
        self.host.xen.domctl(command, self.domain.id)
        self.host.let_run(1_000_000)

    def die_in(self, phase):
        self.journal[JOURNAL.offset("phase")] = phase

    def ownership(self):
        return pause_ownership(self.journal.raw, get_domain(self.host.xen, self.domain.id))


@pytest.fixture
def scenario():
    return Scenario()


def test_a_pause_in_the_journal_is_ours(scenario):
    scenario.pauser.pause()
    assert scenario.ownership() is Ownership.OURS
    scenario.operator(Domctl.PAUSEDOMAIN)
    assert scenario.ownership() is Ownership.OURS


def test_a_pause_between_samples_is_the_operators(scenario):
    scenario.pauser.pause()
    scenario.pauser.release()
    scenario.operator(Domctl.PAUSEDOMAIN)
    assert scenario.ownership() is Ownership.NOT_OURS


def test_an_unpause_in_the_journal_is_not_repeated(scenario):
    scenario.pauser.pause()
    scenario.operator(Domctl.PAUSEDOMAIN)
    scenario.pauser.release()
    scenario.die_in(Phase.RELEASING)
    assert scenario.ownership() is Ownership.NOT_OURS


def test_a_pause_after_a_release_by_hand_is_the_operators(scenario):
    scenario.pauser.pause()
    scenario.operator(Domctl.UNPAUSEDOMAIN)
    assert scenario.ownership() is Ownership.NOT_OURS
    scenario.operator(Domctl.PAUSEDOMAIN)
    assert scenario.ownership() is Ownership.NOT_OURS


def test_a_missing_answer_leaves_it_unknown(scenario):
    scenario.operator(Domctl.PAUSEDOMAIN)
    scenario.die_in(Phase.HOLDING)
    assert scenario.ownership() is Ownership.UNKNOWN
    scenario.pauser.pause()
    scenario.die_in(Phase.RELEASING)
    assert scenario.ownership() is Ownership.UNKNOWN


def test_a_blocked_domain_gives_no_proof():
    scenario = Scenario("c-idle")
    scenario.pauser.pause()
    assert scenario.ownership() is Ownership.UNKNOWN
