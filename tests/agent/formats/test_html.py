"""Uses the page in Chromium as a person would."""

import io
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from agent.formats import Options, html
from agent.profile.comparison import compare
from agent.profile.load import load_profile
from tests.agent.profile import test_memory
from tests.agent.recordings import HOSTILE_NAMES, Stack, make_profile, render

pytestmark = pytest.mark.slow

ROW = 19
WORK = [
    Stack("main;Web.serve;Web.parse;memcpy", 100),
    Stack("main;Web.serve;Web.reply;memcpy", 200),
    Stack("main;Web.serve;Web.serve", 300),
    Stack("main;Dns.answer", 400, thread=1),
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. Any error, dialog or request that it then causes fails the test."""
    path, problems = tmp_path / "page.html", []

    def open_page(content, **settings):
        path.write_bytes(content)
        page = pages.enter_context(browser.new_page(**settings))
        page.set_default_timeout(180_000)
        for event in ("pageerror", "dialog"):
            page.on(event, lambda what: problems.append(what))
        page.on("console", lambda message: message.type != "error" or problems.append(message))
        page.on("request", lambda r: r.url == path.as_uri() or problems.append(r.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    with ExitStack() as pages:
        yield open_page
    assert problems == []


def point_at(page, across, depth):
    """Moves the mouse to a frame, and gives the lines of its tooltip."""
    box = page.locator("#graph-canvas").bounding_box()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + (depth + 0.5) * ROW)
    return page.locator("#tooltip div").all_text_contents()


def colour_at(page, across, depth):
    script = """(canvas, [across, y]) =>
        [...canvas.getContext("2d").getImageData(across * canvas.width, y, 1, 1).data]"""
    return page.locator("#graph-canvas").evaluate(script, [across, depth * ROW + 2])[:3]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    return page.text_content("#detail")


def rows(page):
    return page.eval_on_selector_all(
        "#functions tbody tr", "rows => rows.map(r => [...r.cells].map(c => c.textContent))"
    )


def test_hovering_and_zooming(show):
    page = show(render(make_profile(WORK), "html"))
    assert page.text_content("#whole") == "Widths are CPU time: 1 s in 1,000 samples"
    assert point_at(page, 0.8, 2)[:3] == [
        "Dns.answer",
        "main.ml:60 in guest.xen",
        "40.0% of CPU time, 400 ms in 400 samples",
    ]
    assert point_at(page, 0.4, 3)[0] == "Web.reply"
    page.mouse.down()
    page.mouse.up()
    assert point_at(page, 0.95, 4)[::2] == [
        "memcpy",
        "20.0% of CPU time, 200 ms in 200 samples",
        "100.0% of the frame above",
    ]
    page.click("#reset")
    assert point_at(page, 0.95, 2)[0] == "Dns.answer"


def test_search_counts_a_sample_once_and_filters_the_table(show):
    page = show(render(make_profile(WORK), "html"))
    plain = colour_at(page, 0.3, 2)
    page.fill("#search", "web\\.(serve|parse)")
    assert page.text_content("#matched") == "Matched 60.0% of CPU time, 600 samples"
    assert colour_at(page, 0.3, 2) != plain
    assert [row[4] for row in rows(page)] == ["Web.serve", "Web.parse"]
    page.fill("#search", "(")
    assert page.text_content("#matched") == "Matched 0.0% of CPU time, 0 samples"


def test_the_table_sorts_and_counts_recursion_once(show):
    page = show(render(make_profile(WORK), "html"))
    assert rows(page)[0][:5] == ["40.0%", "40.0%", "400 ms", "400", "Dns.answer"]
    page.click("th >> text=Total")
    assert [(row[4], row[1]) for row in rows(page)[:2]] == [
        ("main", "100.0%"),
        ("Web.serve", "60.0%"),
    ]
    page.click("td >> text=memcpy")
    assert "30.0%" in page.text_content("#matched")


def test_everything_works_by_keyboard(show):
    page = show(render(make_profile(WORK), "html"))
    assert press(page, "g", "ArrowDown", "ArrowDown", "ArrowRight").startswith("Dns.answer: 40.0%")
    assert press(page, "Enter", "ArrowLeft").startswith("Dns.answer")
    assert press(page, "Escape").startswith("all")
    assert press(page, "i", "ArrowDown", "ArrowRight", "ArrowRight").startswith("memcpy: 30.0%")
    assert press(page, "ArrowDown").startswith("Web.reply: 20.0%")
    assert press(page, "ArrowRight", "End").startswith("main: 10.0%")
    press(page, "t", *["Shift+ArrowRight"] * 4)
    assert page.text_content("#range") == "0 s to 0.1 s"
    assert page.text_content("#whole").endswith("in 100 samples")
    press(page, "Escape", "/", "D", "n", "s", "Enter")
    assert "40.0%" in page.text_content("#matched")


def test_choosing_a_range_a_vcpu_and_an_event(show):
    profile = make_profile(
        [*WORK, Stack("main;miss", 5, 7, event=1)], events=("cpu-time", "cycles")
    )
    page = show(render(profile, "html"))
    box = page.locator("#timeline").bounding_box()
    page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 9)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.9 * box["width"], box["y"] + 9)
    page.mouse.up()
    assert [row[4] for row in rows(page)] == ["Dns.answer", "main"]
    page.click("#clear-range")
    page.select_option("#thread", label="vCPU 0")
    assert page.text_content("#whole").endswith("600 ms in 600 samples")
    page.select_option("#event", label="cycles")
    assert page.text_content("#whole") == "Widths are cycles: 35 in 5 samples"


def test_light_and_dark_and_the_legend(show):
    stacks = ["main;Lwt.pause;Web.serve;caml_call_gc;HYPERCALL_sched_op"]
    page = show(render(make_profile(stacks), "html"), color_scheme="dark")
    dark = [tuple(colour_at(page, 0.5, depth)) for depth in range(1, 6)]
    press(page, "d")
    light = [tuple(colour_at(page, 0.5, depth)) for depth in range(1, 6)]
    assert len(set(light)) == 5 and max(map(sum, dark)) < 400 < min(map(sum, light))
    legend = page.locator("#legend span").all_text_contents()
    assert [label.split()[0] for label in legend] == ["OCaml", "C", "GC", "Lwt", "Xen"]


def test_a_stack_of_4000_frames_is_whole_both_ways(show):
    page = show(render(make_profile([Stack([f"f{n}" for n in range(4000)])]), "html"))
    assert press(page, "g", "End").startswith("f3999: 100.0%")
    assert point_at(page, 0.5, 20)[0].startswith("f399")
    assert press(page, "Enter", "i", "End").startswith("f0: 100.0%")


def test_names_stay_text(show):
    name = "".join(HOSTILE_NAMES)
    facts = [("threads", {"0": name}), ("counters", [{"name": name, "value": 1}])]
    stacks = [Stack(HOSTILE_NAMES), Stack("a", thread=1)]
    page = show(render(make_profile(stacks, facts=facts, name=name, notes=(name,)), "html"))
    assert HOSTILE_NAMES[0] in {row[4] for row in rows(page)}
    assert HOSTILE_NAMES[0] in page.text_content("h1") and HOSTILE_NAMES[0] in page.title()
    assert (page.locator("script").count(), page.locator("img").count()) == (3, 0)


def test_an_empty_profile_opens(show):
    page = show(render(make_profile([]), "html"))
    assert press(page, "g", "i", "ArrowDown", "Enter").startswith("all: 0.0%")


def test_a_comparison_is_red_for_more_blue_for_less_and_grey_for_noise(show, tmp_path):
    before = make_profile([Stack("m;a", 300), Stack("m;b", 500), Stack("m;c", 200)])
    after = make_profile([Stack("m;a", 500), Stack("m;b", 290), Stack("m;c", 210)])
    with (tmp_path / "diff").open("wb") as stream:
        html.write_comparison(compare(before, after), stream, Options())
    page = show((tmp_path / "diff").read_bytes())
    more, less, noise = (colour_at(page, across, 2) for across in (0.2, 0.6, 0.9))
    assert more[0] > more[2] + 80 and less[2] > less[0] + 80 and max(noise) - min(noise) < 15
    assert (
        point_at(page, 0.2, 2)[-1]
        == "30.0% before, 50.0% after: +20.0 points, beyond sampling noise"
    )
    assert [(row[-1], row[0]) for row in rows(page)[1:3]] == [("a", "+20.0 *"), ("c", "+1.0")]
    page.select_option("#side", label="Widths before")
    assert point_at(page, 0.2, 2)[0] == "b" and colour_at(page, 0.2, 2) == less


def test_an_inverted_comparison_judges_the_sum_over_all_callers(show, tmp_path):
    def profile(each):
        copies = [Stack(f"m;f{n};copy;memcpy", each) for n in range(40)]
        return make_profile([*copies, Stack("m;rest", 1000 - 40 * each)])

    with (tmp_path / "diff").open("wb") as stream:
        html.write_comparison(compare(profile(10), profile(20)), stream, Options())
    page = show((tmp_path / "diff").read_bytes())
    assert point_at(page, 0.5, 4)[-1].endswith("+1.0 points, within sampling noise")
    press(page, "i")
    assert point_at(page, 0.4, 2)[-1].endswith("+40.0 points, beyond sampling noise")
    assert point_at(page, 0.41, 3)[-1].endswith("+1.0 points, within sampling noise")
    press(page, "g", "ArrowDown", "Enter")
    assert point_at(page, 0.9, 2)[-1].endswith("+40.0 points, beyond sampling noise")


def test_the_timeline_is_as_high_as_the_time_that_was_counted(show):
    profile = make_profile([Stack("a", 500, weight=250_000)])
    figures = profile.runs[0].intervals[1].figures
    figures[3], figures[4] = 250_000_000, 187_500_000
    page = show(render(profile, "html"))
    assert page.text_content("#timeline-caption") == (
        "CPU time in each 20 ms; the tallest bar is 20 ms; grey was not sampled"
    )


def test_a_snapshot_has_sizes_and_no_timeline(show):
    page = show(render(make_profile([Stack("Web.cache", weight=3072)], events=("bytes",)), "html"))
    assert page.text_content("#whole") == "Widths are bytes: 3 KiB"
    assert page.is_hidden("#timeline") and "ample" not in page.inner_text("body")


def test_memory_is_drawn_under_the_timeline(show):
    assert show(render(make_profile(WORK), "html")).locator("#memory").is_hidden()
    growing = test_memory.recording(test_memory.solo5(10 + n) for n in range(40))
    page = show(render(load_profile([io.BytesIO(growing)]), "html"))
    box = page.locator("#memory").bounding_box()
    # The axis has 11 slices of a second, and the last reading is at 10 s.
    page.mouse.move(box["x"] + box["width"] * 10 / 11, box["y"] + 10)
    assert page.locator("#tooltip div").all_text_contents()[1:] == [
        "OCaml heap 2 MiB",
        "C heap 49 MiB",
    ]
