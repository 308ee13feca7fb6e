"""Memory over time: what a recording keeps, and which series count as leaks."""

import io
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.base.units import SECOND
from agent.profile.load import load_profile
from agent.profile.memory.series import all_series
from agent.profile.memory.trend import trend_of
from agent.recording import window_paths
from agent.recording.facts import Batch, Tally
from agent.recording.memory import FIGURES, MEMORY, MemoryReading
from agent.recording.recorder import Recorder
from tests.agent.cli.conftest import agent as agent
from tests.agent.recordings import STARTED, make_header, make_recording, render

MIB = 1 << 20
HOUR = 3600 * SECOND


def recording(readings, step=SECOND // 4, facts=(), **header):
    stream = io.BytesIO()
    recorder = Recorder(stream, make_header(**header))
    for reading in readings:
        if reading:
            recorder.add_facts(MEMORY, reading)
        recorder.add(Batch([], Tally(duration=step)))
    for fact in facts:
        recorder.add_facts(*fact)
    recorder.finish(lines=False)
    return stream.getvalue()


def series_of(*arguments, condensed=False, **options):
    [series] = all_series(load_profile([io.BytesIO(recording(*arguments, **options))], condensed))
    return series


def solo5(used, count=0):
    used = round(used * MIB)
    return MemoryReading(64 * MIB, 2 * MIB, used, used, 60 * MIB, count * MIB, 0, 0, count, 0)


@settings(deadline=None, max_examples=30)
@given(st.lists(st.tuples(*[st.none() | st.integers(0, 2**63)] * FIGURES), max_size=4))
def test_every_reading_comes_back_with_its_time(rows):
    readings = [solo5(1), None, *(MemoryReading(*row) for row in rows)]
    series = series_of(readings, step=SECOND)
    kept = [(STARTED + (n + 1) * SECOND, each) for n, each in enumerate(readings) if each]
    assert list(zip(series.times, series.readings, strict=True)) == kept


def test_a_condensed_run_keeps_few_readings_from_its_first_to_its_last():
    series = series_of([solo5(n / 1000) for n in range(9000)], condensed=True)
    assert 1000 < len(series.times) < 5000
    assert (series.readings[0], series.readings[-1]) == (solo5(0), solo5(8.999))


@pytest.mark.parametrize(
    ("shape", "per_second"),
    [
        (lambda t: 10 + t / 4, 0.25),
        (lambda t: 10 + t / 10 + t % 3 * 4, 0.1),  # under the collector's saw-tooth
        (lambda t: 10 + t // 12 * 3, 0.25),  # in the steps in which a heap grows
        (lambda t: 10, 0),
        (lambda t: 10 + t % 7, 0),
        (lambda t: 10 + min(t, 30), 0),  # warms up
        (lambda t: 40 - 30 * 0.95**t, 0),  # and ever more slowly
        (lambda t: 10 + 20 * (t > 85), 0),  # one burst
        (lambda t: 40 - t / 4, 0),
        (lambda t: 40 + t / 1000, 0),  # too little to tell from noise
    ],
)
def test_only_steady_growth_is_a_leak(shape, per_second):
    trend = trend_of(series_of([solo5(shape(n / 4)) for n in range(400)]))
    assert trend.leaks.keys() == ({"c_heap"} if per_second else set())
    if per_second:
        assert trend.leaks["c_heap"] == pytest.approx(per_second * MIB, rel=0.1)
        assert trend.full_in / SECOND == pytest.approx((60 - shape(99.75)) / per_second, rel=0.1)


def test_noise_is_seldom_a_leak():
    chance = random.Random(0)
    runs = ([solo5(chance.uniform(10, 30)) for _ in range(40)] for _ in range(100))
    assert not any(trend_of(series_of(readings)).leaks for readings in runs)


def test_holes_bring_the_end_nearer():
    readings = [solo5(10 + n / 10)._replace(c_heap_extent=(20 + n // 5) * MIB) for n in range(100)]
    assert trend_of(series_of(readings, SECOND)).full_in / SECOND == pytest.approx(105, rel=0.05)


def test_the_summary_has_the_sizes_the_rates_and_a_leak():
    profile = load_profile([io.BytesIO(recording(solo5(10 + n / 4, n) for n in range(41)))])
    text = render(profile, "text").decode()
    assert "OCaml heap 2.00 MiB, C heap 20.0 MiB, in a guest of 64.0 MiB; allocates 32.0" in text
    assert "the C heap by 1.00 MiB a second" in text and "full within 40 seconds" in text


def test_a_week_of_windows_shows_each_life(agent, tmp_path):
    for hour in range(7 * 24):
        domain, age = (7, hour) if hour < 100 else (8, hour - 100)
        header = {"id": domain, "started": STARTED + hour * HOUR}
        path = tmp_path.joinpath(*window_paths.path_of("web", domain, header["started"]))
        path.parent.mkdir(parents=True, exist_ok=True)
        facts = [("death", ["crashed", "", [], []])] * (hour == 99)
        path.write_bytes(recording([solo5(10 + age / 2)] * 2, SECOND, facts, **header))
    text = agent("report", tmp_path, "--memory").output
    assert text.count("the C heap by 12.0 MiB a day") == 2 and "'web' crashed" in text
    assert "full within 33 hours" in text
    lives = json.loads(agent("report", tmp_path, "--memory", "--format", "json").output)["memory"]
    assert [(life["id"], len(life["readings"])) for life in lives] == [(7, 101), (8, 69)]


def test_a_range_of_time_cuts_the_series(agent, tmp_path):
    (tmp_path / "web.unikprof").write_bytes(recording(map(solo5, range(20)), SECOND))
    arguments = "--memory", "--since", "5", "--until", "9", "--format", "json"
    [life] = json.loads(agent("report", "web.unikprof", *arguments).output)["memory"]
    assert [each["c_heap"] // MIB for each in life["readings"]] == [5, 6, 7, 8]
    assert life["trend"] is None


def test_a_recording_without_readings_says_which_have_them(agent, tmp_path):
    (tmp_path / "c.unikprof").write_bytes(make_recording(["main"]))
    assert "guests in OCaml" in agent("report", "c.unikprof", "--memory").errors
    assert "text or json" in agent("report", "c.unikprof", "--memory", "-o", "c.svg").errors
