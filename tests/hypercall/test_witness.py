"""Each state in which both processes can die, and what `judge` makes of it."""

import ctypes

import pytest

from hypercall.domains import get_domain
from hypercall.layouts import Domctl
from hypercall.pause import PauseWindow
from hypercall.witness import WITNESS, Phase, Verdict, judge
from tests.hypercall.hosts import Simulated


class Scene:
    def __init__(self, guest="c-split"):
        self.host = Simulated()
        self.domain = self.host.create(guest)
        self.witness = ctypes.create_string_buffer(WITNESS.size)
        self.window = PauseWindow(self.host.xen, self.domain, ctypes.addressof(self.witness))
        self.window.survey()

    def operator(self, command):
        self.host.xen.domctl(command, self.domain.id)
        self.host.let_run(1_000_000)

    def die_in(self, phase):
        self.witness[WITNESS.offset("phase")] = phase

    def verdict(self):
        return judge(self.witness.raw, get_domain(self.host.xen, self.domain.id))


@pytest.fixture
def scene():
    return Scene()


def test_a_pause_that_xen_witnessed_is_ours(scene):
    scene.window.pause()
    assert scene.verdict() is Verdict.OURS
    scene.operator(Domctl.PAUSEDOMAIN)
    assert scene.verdict() is Verdict.OURS


def test_a_pause_between_samples_is_the_operators(scene):
    scene.window.pause()
    scene.window.release()
    scene.operator(Domctl.PAUSEDOMAIN)
    assert scene.verdict() is Verdict.NOT_OURS


def test_an_unpause_that_xen_witnessed_is_not_repeated(scene):
    scene.window.pause()
    scene.operator(Domctl.PAUSEDOMAIN)
    scene.window.release()
    scene.die_in(Phase.RELEASING)
    assert scene.verdict() is Verdict.NOT_OURS


def test_a_pause_after_a_release_by_hand_is_the_operators(scene):
    scene.window.pause()
    scene.operator(Domctl.UNPAUSEDOMAIN)
    assert scene.verdict() is Verdict.NOT_OURS
    scene.operator(Domctl.PAUSEDOMAIN)
    assert scene.verdict() is Verdict.NOT_OURS


def test_a_missing_answer_leaves_it_unsure(scene):
    scene.operator(Domctl.PAUSEDOMAIN)
    scene.die_in(Phase.HOLDING)
    assert scene.verdict() is Verdict.UNSURE
    scene.window.pause()
    scene.die_in(Phase.RELEASING)
    assert scene.verdict() is Verdict.UNSURE


def test_a_blocked_domain_gives_no_proof():
    scene = Scene("c-idle")
    scene.window.pause()
    assert scene.verdict() is Verdict.UNSURE
