"""Stacks of live guests under real Xen, through the command that users run."""

import io
import itertools
import re
from collections import Counter

import pytest

from agent.profile.load import load_profile
from symbolize.image import open_image
from symbolize.unwind.end import End
from tests import guests
from tests.agent.rows import rows_of
from tests.agent.targets.xen import runs
from tests.symbolize.unwind.proof import locator

# Who may be nearest above each of torture.ml's functions. A dropped or stale frame breaks this.
TORTURE_CALLERS = {
    "work": {"round", "run", "performer"},
    "grow_stack": {"work", "grow_stack"},
    "call_c": {"work", "fun"},
    "raise_exceptions": {"work"},
    "reraise": {"raise_exceptions"},
    "raise_from": {"raise_from", "reraise", "call_back", "work", "fun", "round", "promise_chain"},
    "collect_inside_try": {"work", "fun"},
    "performer": {"inner_handler"},
    "inner_handler": {"round", "resume_elsewhere"},
}


def record_stacks(lab, name, fewest):
    """Counts of the complete stacks and of the truncated ones, as symbols with the leaf first."""
    # At 999 Hz an emulated dom0 names samples more slowly than it takes them.
    runs.record(lab, lab.create_guest(name), "--freq", 249, until=runs.has_samples(fewest))
    profile = load_profile([io.BytesIO(lab.read(runs.RECORDING))])
    locate = locator(open_image(guests.build(name)))
    symbols = [locate(location.address).name for location in profile.locations]
    complete, truncated = Counter(), Counter()
    for row in rows_of(profile):
        stack = tuple(symbols[index] for index in profile.stack(row.stack))
        (complete if row.end == End.ROOT else truncated)[stack] += 1
    return complete, truncated


def complete_stacks(lab, name, fewest):
    complete, truncated = record_stacks(lab, name, fewest)
    assert complete.total() >= max(0.999 * fewest, 999 * truncated.total()), truncated
    return complete


def possible_calls(stacks):
    """Checks the torture guest's stacks, and returns their pairs of callee and caller."""
    seen = set()
    for stack in stacks:
        assert stack[-1] == "_start"
        found = (re.fullmatch(r"caml(?:Torture|Fibers)(?:\.|__)(\w+)_\d+", s) for s in stack)
        seen |= set(itertools.pairwise(match[1] for match in found if match))
    assert {(a, b) for a, b in seen if b not in TORTURE_CALLERS.get(a, {b})} == set()
    return seen


@pytest.mark.xen("4.17")
def test_no_complete_stack_of_the_torture_guest_is_impossible(lab):
    complete, truncated = record_stacks(lab, "ocaml5-torture", fewest=400)

    assert possible_calls(complete)
    # One stack in 10,000 is truncated, so only a fault can bring that near one in 20.
    assert complete.total() > 20 * truncated.total()


@pytest.mark.long
@pytest.mark.xen("4.17")
@pytest.mark.parametrize("name", ["ocaml4-torture", "ocaml5-torture"])
def test_torture_stacks_are_complete_and_possible(lab, name):
    seen = possible_calls(complete_stacks(lab, name, fewest=10_000))

    assert {("reraise", "raise_exceptions"), ("call_c", "work")} <= seen


@pytest.mark.parametrize(
    "name", ["pv-split", pytest.param("pv-framepointer", marks=pytest.mark.long)]
)
def test_pv_stacks_reach_the_thread_starter(lab, name):
    stacks = complete_stacks(lab, name, fewest=200)
    outer = ("serve", "guest_main", "thread_starter")

    assert set(stacks) - {outer} == {(worker, *outer) for worker in guests.GUESTS[name].split}


@pytest.mark.xen("4.20")
def test_two_thousand_frames_come_out_whole(lab):
    stacks = complete_stacks(lab, "c-very-deep", fewest=50)

    assert len(stacks.most_common(1)[0][0]) == guests.GUESTS["c-very-deep"].frames
