import io
import random

from agent.profile import condense, summary
from agent.profile.counters import counter_rows
from agent.profile.live import LiveTotals
from agent.profile.load import load_profile
from agent.recording.facts import Batch, Sample, Tally
from agent.recording.recorder import Recorder
from symbolize.unwind.end import End
from tests.agent.recordings import (
    PERIOD,
    TEXT_START,
    FakeNames,
    Stack,
    make_batch,
    make_header,
    make_profile,
    make_recording,
    pack_stack,
    render,
)


def test_the_sampling_line_has_what_went_wrong_and_every_figure_on_request():
    tally = Tally(10**9, 990, 10, cpu_time=800 * PERIOD, unsampled_time=100 * PERIOD)
    for length in [16_000] * 99 + [2_000_000]:
        tally.add_pause(length)
    busy = Sample(0, 0, 7 * PERIOD, 0, False, End.ROOT, bytes(8))
    samples = [busy] * 99 + [
        busy._replace(end=End.NO_RULE),
        *[Sample(0, 0, PERIOD // 4, 0, True, 0, b"")] * 800,
    ]
    stream = io.BytesIO()
    Recorder(stream, make_header()).add(Batch(samples, tally))
    profile = load_profile([io.BytesIO(stream.getvalue())])
    assert summary.sampling_line(profile) == "100 samples at 990 Hz, paused 0.4% of the time"
    assert summary.sampling_line(profile, verbose=True) == (
        "100 samples and 800 idle at 990 Hz, paused 0.4% of the time "
        "(p99 16.1 µs, longest 2.03 ms), 10 ticks missed, 99.0% of stacks complete"
    )
    facts = dict(summary.describe(profile))
    assert facts["CPU time"] == (
        "800 ms by Xen's count: 700 ms sampled and 100 ms unsampled; idle 20.0% of the run"
    )
    broken = make_profile([Stack("a", 9), Stack("a", end=End.NO_RULE)])
    assert summary.sampling_line(broken).endswith(", 90.0% of stacks complete")


def test_cpu_time_in_recordings_of_events_is_not_left_unexplained():
    timed, counted = make_recording([Stack("a", 5)]), make_recording([], events=("cycles",))
    profile = load_profile([io.BytesIO(timed), io.BytesIO(counted)])
    assert "in recordings of events" in dict(summary.describe(profile))["CPU time"]


def test_one_broken_stack_is_never_rounded_away():
    profile = make_profile([Stack("a", 4000), Stack("a", end=End.UNREADABLE)])
    assert ">99.9% of stacks complete" in summary.sampling_line(profile, verbose=True)


def test_samples_without_a_stack_are_said_to_have_none():
    profile = make_profile([Stack("a", 2, end=End.LEAF_ONLY)])
    assert "none with a stack" in summary.sampling_line(profile)
    assert render(profile, "folded") == b"[no stack];a 2000000\n"


def test_counters_add_up_and_keep_their_labels_apart():
    row = {"subject": "vCPU 0", "name": "cycles", "value": 1500, "unit": "", "label": "measured"}
    facts = [
        ("counters", [row, row | {"label": "estimated"}]),
        ("counters", [row, 5]),
        ("counters", 7),
    ]
    profile = make_profile(["a"], facts=facts)
    assert counter_rows(profile) == [
        ["vCPU 0", "cycles", "3,000", "measured"],
        ["vCPU 0", "cycles", "1,500", "estimated"],
    ]
    for name in ("text", "json", "svg", "html"):
        assert b"estimated" in render(profile, name)


def test_the_counters_of_merged_guests_stay_apart():
    facts = [("counters", [{"subject": "vCPU 0", "name": "cycles", "value": 5}])]
    data = b"".join(make_recording(["a"], facts, name=name) for name in ("web", "dns", "web"))
    rows = counter_rows(load_profile([io.BytesIO(data)]))
    assert [(row[0], row[2]) for row in rows] == [("web, vCPU 0", "10"), ("dns, vCPU 0", "5")]


def test_a_condensed_profile_is_small_and_has_the_same_figures(monkeypatch):
    monkeypatch.setattr(condense, "MAX_ROWS", 600)
    chance = random.Random(1)
    kinds = [("a;b", False), ("a;c", False), ("", True)]
    stacks = [
        Stack(frames, weight=chance.randrange(PERIOD), thread=chance.randrange(2), idle=idle)
        for frames, idle in chance.choices(kinds, k=6000)
    ]
    data = make_recording(stacks, batch_size=10)
    whole, small = (load_profile([io.BytesIO(data)], condensed) for condensed in (False, True))
    assert len(small.samples.times) < 1000 and len(small.runs[0].intervals) < 500
    for name in ("json", "folded", "svg"):
        assert render(small, name, idle=True) == render(whole, name, idle=True)


def test_live_totals_forget_what_is_older_than_their_span():
    names = FakeNames(TEXT_START)
    live = LiveTotals([names.module()], span=4 * PERIOD)
    for frames in ("main;old", "main;f;f", "main;f;g"):
        stack = pack_stack([names.address_of(name) for name in frames.split(";")])
        busy = Sample(0, 0, 5, 0, False, End.ROOT, stack)
        live.add(make_batch([busy, busy._replace(idle=True, stack=b"")]))
    found = [(entry.frame.name, *entry[1:]) for entry in live.entries()]
    assert found == [("f", 1, 5, 2, 10), ("g", 1, 5, 1, 5), ("main", 0, 0, 2, 10)]
    assert (live.idle_time, live.tally.ticks) == (10, 4)
