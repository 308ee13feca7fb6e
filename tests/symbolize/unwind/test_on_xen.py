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


def record(lab, guest, seconds):
    options = ("--freq", "999", "--duration", str(seconds), "-o", "guest.unikprof")
    lab.run("unikprof-agent", "--domain", guest.name, *options)
    return load_profile([io.BytesIO(lab.read("/work/guest.unikprof"))])


def complete_stacks(lab, name, fewest):
    """Counts of the symbols, leaf first. On a loaded host it records until there are enough."""
    guest, locate = lab.create_guest(name), locator(open_image(guests.build(name)))
    complete, truncated = Counter(), Counter()
    for _ in range(30):
        profile = record(lab, guest, seconds=1 + fewest // 500)
        symbols = [locate(location.address).name for location in profile.locations]
        for row in rows_of(profile):
            stack = tuple(symbols[index] for index in profile.stack(row.stack))
            (complete if row.end == End.ROOT else truncated)[stack] += 1
        if complete.total() + truncated.total() >= fewest:
            break
    assert complete.total() >= max(0.999 * fewest, 999 * truncated.total()), truncated
    return complete


@pytest.mark.xen("4.17")
@pytest.mark.parametrize("name", ["ocaml4-torture", "ocaml5-torture"])
def test_torture_stacks_are_complete_and_possible(lab, name):
    seen = set()
    for stack in complete_stacks(lab, name, fewest=3000):
        assert stack[-1] == "_start"
        found = (re.fullmatch(r"caml(?:Torture|Fibers)(?:\.|__)(\w+)_\d+", s) for s in stack)
        seen |= set(itertools.pairwise(match[1] for match in found if match))

    assert {("reraise", "raise_exceptions"), ("call_c", "work")} <= seen
    assert {(a, b) for a, b in seen if b not in TORTURE_CALLERS.get(a, {b})} == set()


@pytest.mark.parametrize("name", ["pv-split", "pv-framepointer"])
def test_pv_stacks_reach_the_thread_starter(lab, name):
    stacks = complete_stacks(lab, name, fewest=100)
    outer = ("serve", "guest_main", "thread_starter")

    assert set(stacks) - {outer} == {(worker, *outer) for worker in guests.GUESTS[name].split}


@pytest.mark.xen("4.20")
def test_two_thousand_frames_come_out_whole(lab):
    stacks = complete_stacks(lab, "c-abyss", fewest=50)

    assert len(stacks.most_common(1)[0][0]) == guests.GUESTS["c-abyss"].frames
