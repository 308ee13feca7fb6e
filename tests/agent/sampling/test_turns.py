"""Which samples fall in one turn of Lwt's event loop."""

import struct

import pytest

from agent.sampling.turns import Turns
from symbolize.ocaml.lwt.state import Place
from symbolize.unwind.end import End

PERIOD = 10


def state(place, promise, birth=1, collections=0, allocation=0):
    return struct.pack("<IHH6Q", 0, 0, place, promise, 7, birth, collections, allocation, 0)


def stall_after(*states, end=End.ROOT):
    turns = Turns()
    return [turns.read(PERIOD * n, end, lwt, PERIOD)[1] for n, lwt in enumerate(states)][-1]


YOUNG, OLD = state(Place.YOUNG, 8), state(Place.OLD, 64, collections=1, allocation=8)


@pytest.mark.parametrize(
    "states",
    [
        pytest.param([YOUNG] * 3, id="no collection"),
        pytest.param([YOUNG, OLD, OLD], id="promoted"),
        pytest.param([YOUNG, state(Place.OLD, 64, allocation=8), OLD], id="being promoted"),
        pytest.param([OLD, state(Place.MOVING, 3), state(Place.OLD, 32)], id="being compacted"),
        pytest.param([OLD, OLD, state(Place.OLD, 32, 1, 1, 8)], id="compacted"),
        pytest.param([YOUNG, YOUNG, state(Place.YOUNG, 8, birth=0)], id="deferred callbacks"),
    ],
)
def test_one_turn_is_a_stall(states):
    assert stall_after(*states) == 3 * PERIOD


@pytest.mark.parametrize(
    "states",
    [
        pytest.param([YOUNG] * 2, id="too few"),
        pytest.param([YOUNG, YOUNG, state(Place.YOUNG, 16)], id="another promise"),
        pytest.param(
            [YOUNG, YOUNG, state(Place.YOUNG, 8, collections=1)], id="young address again"
        ),
        pytest.param([OLD, OLD, state(Place.OLD, 64, birth=3)], id="old address again"),
        pytest.param([OLD, OLD, state(Place.OLD, 32, collections=2)], id="another old promise"),
        pytest.param([YOUNG, YOUNG, b"", YOUNG], id="seen in the loop"),
    ],
)
def test_several_turns_are_no_stall(states):
    assert stall_after(*states) == 0


def test_a_truncated_stack_does_not_end_a_stall():
    assert stall_after(YOUNG, YOUNG, b"", YOUNG, end=End.TOO_DEEP) == 4 * PERIOD
