"""The timeline, and memory under it."""

import io

from agent.base.units import SECOND
from agent.profile import summary
from agent.profile.filters import Filters, apply_filters
from agent.profile.load import load_profile
from agent.profile.time_range import parse_time
from tests.agent.formats.page.user import WORK
from tests.agent.profile import test_memory
from tests.agent.recordings import STARTED, Stack, make_profile, make_recording


def merged(*offsets):
    stacks = [Stack("main;a", 600), Stack("main;b", 400)]
    data = b"".join(make_recording(stacks, started=STARTED + offset) for offset in offsets)
    return load_profile([io.BytesIO(data)])


def samples_between(profile, since, until):
    filters = Filters(since=parse_time(since), until=parse_time(until))
    return summary.totals(apply_filters(profile, filters)).samples


def test_a_range_has_clock_times_that_select_the_same_samples_in_a_report(show, zone):
    zone("IST-5:30")
    profile = merged(123_456_789)
    page = show(profile)
    page.drag("#timeline", 0.5, 0.9)
    assert page.text("#range") == "05:30:00.620 to 05:30:01.040 (420 ms)"
    assert page.text("#whole").endswith("in the range: 420 ms in 420 samples")
    assert samples_between(profile, *page.text("#range").split()[:3:2]) == 420
    zone("UTC")
    assert samples_between(profile, *page.text("#range-options").split()[1::2]) == 420


def test_one_bar_can_be_picked_and_the_zoom_outlives_the_range(show):
    page = show(WORK)
    page.zoom(0.8, 2)
    assert page.hover("#timeline", 0.71)[1:] == ["20.0 ms of CPU time", "20.0 ms of it in the zoom"]
    page.click()
    assert page.text("#range") == "00:00:00.700 to 00:00:00.720 (20 ms)"
    page.click("#timeline", across=0.01)
    assert page.text("#whole") == "0.0% of CPU time in the range: 0 s in 0 samples"
    page.click("#clear-range")
    assert page.text("#whole") == "40.0% of CPU time: 400 ms in 400 samples"


def test_a_vcpu_and_an_event_can_be_chosen(show):
    stacks = [*WORK, Stack("main;miss", 5, 7, event=1)]
    page = show(make_profile(stacks, events=("cpu-time", "cycles")))
    assert page.texts("#thread")[0] == "All vCPUsvCPU 0vCPU 1"
    page.fill("#thread", "0")
    assert page.text("#whole").endswith("600 ms in 600 samples")
    page.fill("#event", "cycles")
    assert page.text("#whole") == "Widths are cycles: 35 in 5 samples"


def test_recordings_far_apart_keep_their_detail_with_a_gap_between_them(show):
    profile = merged(0, 3 * 86_400 * SECOND)
    page = show(profile)
    assert page.text("#timeline-caption").startswith("CPU time in each 20 ms")
    assert page.hover("#timeline", 0.5) == [
        "2026-01-01 00:00:01 to 2026-01-04 00:00:00 (3 days)",
        "Nothing was recorded",
    ]
    page.drag("#timeline", 0.5, 0.995)
    assert page.text("#whole").endswith("in 1,000 samples")
    assert samples_between(profile, *page.text("#range").partition(" (")[0].split(" to ")) == 1000


def test_the_timeline_is_as_high_as_the_time_that_was_counted(show):
    profile = make_profile([Stack("a", 500, weight=250_000)])
    figures = profile.runs[0].intervals[1].figures
    figures[3], figures[4] = 250_000_000, 187_500_000
    assert show(profile).text("#timeline-caption") == (
        "CPU time in each 20 ms, up to 20.0 ms; grey was not sampled"
    )


def test_a_stall_is_marked_and_selects_only_its_own_samples(show):
    stalls = [Stack("main;Lwt.callback;Web.sort;compare", n, stalled=True) for n in (305, 150, 50)]
    steady = Stack("main;Lwt.callback;Web.serve", 165)
    page = show([steady, stalls[0], steady, stalls[1], steady, stalls[2]])
    assert page.hover("#timeline", 0.3, 0.05) == [
        "Lwt's event loop stood still for 305 ms",
        "Task: Web.sort",
        "Hottest: compare",
    ]
    page.click()
    assert page.search("sort") == "Matched 99.7% of the range, 305 samples"
    found = [page.press("s") and page.text("#matched").split()[-2] for _ in range(2)]
    assert found == ["150", "305"]


def test_memory_is_drawn_under_the_timeline(show):
    assert not show(WORK).texts("#memory")
    growing = test_memory.recording(test_memory.solo5(10 + n) for n in range(40))
    page = show(load_profile([io.BytesIO(growing)]))
    assert page.hover("#memory", 0.99) == ["00:00:10", "OCaml heap 2.00 MiB", "C heap 49.0 MiB"]
