"""The page of a comparison, which must say what the text of `diff` says."""

import random
from dataclasses import replace

from agent.profile.comparison import compare
from tests.agent.formats.page.user import comparison_page
from tests.agent.recordings import PERIOD, Stack, make_profile

MINUS = "\N{MINUS SIGN}"


def profile(**counts):
    return make_profile([Stack(["m", name], count) for name, count in counts.items()])


def test_red_is_more_blue_is_less_and_grey_is_noise(show):
    before, after = profile(a=300, b=500, c=200), profile(a=500, b=290, c=210)
    page = show(comparison_page(replace(before, source="old.unikprof"), after))
    more, less, noise = (page.colour_at(across, 2) for across in (0.2, 0.6, 0.9))
    assert more[0] > more[2] + 80 and less[2] > less[0] + 80 and max(noise) - min(noise) < 15
    assert page.point_at(0.2, 2)[2:] == [
        "Larger share: +20.0 points, beyond sampling noise",
        "Before: 300 ms, 30.0%",
        "After: 500 ms, 50.0%",
    ]
    assert page.rows()[:5] == [
        ["Larger share (1)"],
        ["+20.0*", "+20.0*", "300 ms", "500 ms", "a"],
        ["Smaller share (1)"],
        [f"{MINUS}21.0*", f"{MINUS}21.0*", "500 ms", "290 ms", "b"],
        ["Within sampling noise (2)"],
    ]
    assert page.texts("#news > div")[0].startswith("Beforeold.unikprof: web, 1.00 s")
    page.click("#side button", "Before")
    assert page.point_at(0.2, 2)[0] == "b" and page.colour_at(0.2, 2) == less


def test_a_function_is_not_called_faster_because_another_got_slower(show):
    page = show(comparison_page(profile(same=800, slow=200), profile(same=800, slow=1200)))
    heading = "Same time, but another share, as the rest changed"
    assert page.point_at(0.9, 2)[2] == f"{heading}: {MINUS}40.0 points"
    assert page.texts("#functions .across th")[:2] == ["Larger share (1)", f"{heading} (1)"]
    page.click("#absolute")
    assert page.point_at(0.9, 2)[2] == "Within sampling noise: +0 s"
    assert page.rows()[:2] == [["Slower (2)"], ["+1.00 s*", "+1.00 s*", "200 ms", "1.20 s", "slow"]]
    assert page.text("#verdict") == "In all: +1.00 s (+100.0%) of CPU time."


def test_a_removed_function_can_be_found(show):
    page = show(comparison_page(profile(kept=700, old=300), profile(kept=700)))
    assert page.search("old") == "Matched 30.0% (300 ms) before and 0.0% (0 s) after"
    assert page.text("#advice") == "Show the other side" and page.text(".tag") == "gone"
    page.click("#functions td button", "old")
    assert page.text("#detail").startswith("old: Smaller share") and "before" in page.text("#whole")
    assert page.rows("#callers") == [["300 ms", "0 s", "m"]]


def test_it_says_so_when_nothing_changed(show):
    page = show(comparison_page(profile(a=300, b=500), profile(a=310, b=490)))
    assert page.text("#verdict") == "Nothing changed by more than sampling noise."


def test_the_graph_draws_the_line_of_noise_where_the_table_does(show):
    chance = random.Random(1)
    old = {f"f{n}": chance.choice([0, 5, 30, 100]) for n in range(14)}
    new = {name: count + chance.randint(12, 28 + count // 2) for name, count in old.items()}
    before, after = profile(**old), profile(**new)
    test = compare(before, after, absolute=True).test
    expected = {n: test.delta(old[n] * PERIOD, new[n] * PERIOD).significant for n in old}
    page = show(comparison_page(before, after, absolute=True))
    page.press("g", "ArrowDown", "ArrowDown")
    lines = [page.text("#detail"), *(page.press("ArrowRight") for _ in range(13))]
    assert {line.split(":")[0]: "beyond" in line for line in lines} == expected
    assert 3 < sum(expected.values()) < 11


def test_an_inverted_comparison_judges_the_sum_over_all_callers(show):
    def spread(each):
        copies = [Stack(f"m;f{n};copy;memcpy", each) for n in range(40)]
        return make_profile([*copies, Stack("m;rest", 1000 - 40 * each)])

    page = show(comparison_page(spread(10), spread(20)))
    assert page.point_at(0.51, 4)[2] == "Within sampling noise: +1.0 points"
    page.press("i")
    assert page.point_at(0.4, 2)[2].endswith("+40.0 points, beyond sampling noise")
    assert page.point_at(0.41, 3)[2] == "Within sampling noise: +1.0 points"
    page.press("g", "ArrowDown", "Enter")
    assert page.point_at(0.9, 2)[2].endswith("+40.0 points, beyond sampling noise")


def test_two_heaps_are_compared_in_bytes(show):
    def heap(size):
        stacks = [Stack("Web.cache", weight=size), Stack("Web.routes", weight=1024)]
        return make_profile(stacks, events=("bytes",))

    page = show(comparison_page(heap(2048), heap(2049)))
    assert page.rows()[:2] == [["More (1)"], ["+1 B", "+1 B", "2.00 KiB", "2.00 KiB", "Web.cache"]]
    assert [page.point_at(across, 1)[2] for across in (0.3, 0.9)] == [
        "More: +1 B",
        "Unchanged: +0 B",
    ]
    assert not page.texts("#scale")
