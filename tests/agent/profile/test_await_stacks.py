"""Await stacks and stalls in recordings that are made up, and through every report."""

import io
import json

import pytest

from agent.base.units import MILLISECOND
from agent.profile import condense, merger
from agent.profile.await_stacks import with_stacks
from agent.profile.filters import Filters, apply_filters
from agent.profile.load import load_profile
from agent.profile.stalls import causes, find_stalls
from agent.profile.summary import describe
from agent.profile.time_range import parse_time
from agent.recording import recorder
from agent.recording.facts import Batch, Sample, Tally
from agent.service.totals import GuestTotals
from agent.service.windows import Window, WindowStart
from tests.agent.recordings import (
    PERIOD,
    STARTED,
    Stack,
    counts_of,
    make_batch,
    make_header,
    make_profile,
    make_recording,
    render,
)

WOKEN = "main;Lwt.callback;Db.read"
STACKS = [
    Stack("main;Main.poll", 300),
    Stack(WOKEN, 420, waiters="Web.serve;Web.user"),
    Stack(WOKEN, 180, waiters="Web.serve;Web.order"),
    Stack("main;Main.poll", 300),
]
AWAITED = {
    "main;Main.poll": 600 * PERIOD,
    "Web.serve;Web.user;Db.read": 420 * PERIOD,
    "Web.serve;Web.order;Db.read": 180 * PERIOD,
}
PHYSICAL = {"main;Main.poll": 600 * PERIOD, "main;[Lwt resolution];Db.read": 600 * PERIOD}


def folded(profile, awaited):
    return counts_of(render(with_stacks(profile, awaited), "folded"))


def test_a_recording_has_both_kinds_of_stack():
    profile = make_profile(STACKS)

    assert (folded(profile, True), folded(profile, False)) == (AWAITED, PHYSICAL)
    assert folded(with_stacks(profile, True), False) == PHYSICAL


def test_both_survive_condensing_and_resets(monkeypatch):
    monkeypatch.setattr(condense, "MAX_ROWS", 100)
    monkeypatch.setattr(recorder, "MAX_NODES", 3)
    monkeypatch.setattr(merger, "MAX_CONDENSED_NODES", 40)

    profile = load_profile([io.BytesIO(make_recording(STACKS))], condensed=True)

    assert len(profile.alternate.times) < 600
    assert (folded(profile, True), folded(profile, False)) == (AWAITED, PHYSICAL)


def test_rare_stacks_of_both_kinds_keep_their_weight(monkeypatch):
    monkeypatch.setattr(merger, "MAX_CONDENSED_NODES", 60)
    rare = [Stack(f"main;w{n};x;Db.read", waiters=f"a{n};b") for n in range(20)]

    profile = load_profile([io.BytesIO(make_recording(STACKS + rare))], condensed=True)

    assert profile.abridged
    for awaited, common in ((True, AWAITED), (False, PHYSICAL)):
        assert folded(profile, awaited).total() == 1220 * PERIOD
        assert folded(profile, awaited).items() >= common.items()


def test_a_recording_without_await_stacks_keeps_its_own_when_merged():
    recordings = make_recording([Stack("main;Main.poll", 600)]), make_recording(STACKS[1:3])

    assert folded(load_profile(list(map(io.BytesIO, recordings))), True) == AWAITED


def test_a_filter_selects_by_each_kind_of_stack():
    profile = apply_filters(make_profile(STACKS), Filters(focus=["Web.order", "Main.poll"]))

    assert folded(profile, False).keys() == {"main;Main.poll"}
    assert folded(profile, True).keys() == {"main;Main.poll", "Web.serve;Web.order;Db.read"}


def stalled(count):
    return Stack(WOKEN, count, waiters="Web.serve;Web.index", stalled=True)


def test_a_stall_has_its_time_length_and_cause():
    profile = make_profile([stalled(30), *STACKS[:2], stalled(300), STACKS[3]])
    short, long = stalls = find_stalls(profile)

    assert (short.length, long.length) == (30 * PERIOD, 300 * PERIOD)
    assert long.end == STARTED + 1049 * PERIOD
    task, stack, in_gc = causes(profile, stalls)[1]
    assert (task.name, in_gc) == ("Db.read", 0)
    assert [frame.name for frame in stack] == ["Web.serve", "Web.index", "Db.read"]
    assert "once, for 300 ms" in dict(describe(profile))["Stalls"]
    late = apply_filters(profile, Filters(since=parse_time("0.9s")))
    assert find_stalls(late) == [long]


def test_a_stall_that_spans_windows_and_batches_is_one():
    samples = [
        Sample(n * PERIOD, 0, PERIOD, 0, False, 0, b"", None, n * PERIOD) for n in range(600)
    ]
    streams, totals = [], GuestTotals()
    for first in range(0, 600, 200):
        header = make_header(started=STARTED + first * PERIOD + first)
        streams.append(io.BytesIO())
        window = Window(streams[-1], WindowStart(header, [], first * PERIOD), 200 * PERIOD)
        window.add(make_batch(samples[first : first + 200]), [])
        window.finish()
        streams[-1].seek(0)
        totals.add(Batch(samples[first : first + 200], Tally()))

    (stall,) = find_stalls(load_profile(streams))

    assert stall.length == pytest.approx(599 * PERIOD, abs=MILLISECOND // 100)
    assert (totals.stalls, totals.stall_time) == (1, 599 * PERIOD)


@pytest.mark.parametrize("format_name", ["text", "json", "svg", "speedscope", "firefox", "html"])
def test_formats_draw_the_stacks_that_the_profile_has(format_name):
    assert b"Web.order" in render(with_stacks(make_profile(STACKS), True), format_name)


def test_json_says_which_stacks_it_has():
    profile = make_profile(STACKS)
    reports = (json.loads(render(with_stacks(profile, each), "json")) for each in (False, True))

    assert [report["await_stacks"] for report in reports] == [False, True]
