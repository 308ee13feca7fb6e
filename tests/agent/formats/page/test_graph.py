"""The flame graph: zooming, folding, the keyboard and the layout."""

from agent.profile.await_stacks import with_stacks
from tests.agent.formats.page.user import WORK
from tests.agent.recordings import HOSTILE_NAMES, Stack, make_profile

BOOT = [f"boot{n}" for n in range(10)]
DEEP = [f"Net.layer{n}" for n in range(60)]


def test_a_zoom_says_what_it_covers_and_so_do_the_table_and_the_matches(show):
    page = show(WORK)
    assert page.text("#whole") == "Widths are CPU time: 1.00 s in 1,000 samples"
    assert page.point_at(0.8, 2)[:3] == [
        "Dns.answer",
        "main.ml:60 in guest.xen",
        "40.0% of CPU time, 400 ms in 400 samples",
    ]
    page.zoom(0.3, 2)
    assert page.point_at(0.1, 4)[::2] == [
        "memcpy",
        "20.0% of CPU time, 200 ms in 200 samples",
        "33.3% of the zoom",
    ]
    assert page.text("#whole") == "60.0% of CPU time: 600 ms in 600 samples"
    assert page.text("#table-caption") == "Shares of the zoom: 600 ms in 600 samples"
    assert page.rows()[0] == ["50.0%", "100.0%", "Web.serve"] and "Dns.answer" not in page.names()
    assert page.search("memcpy") == "Matched 50.0% of the zoom, 300 samples"
    page.click(".chip", "Zoomed into")
    assert page.point_at(0.95, 2)[0] == "Dns.answer"


def test_inverting_keeps_the_zoom_both_ways(show):
    page = show(WORK)
    page.zoom(0.1, 3)
    page.press("i")
    assert page.text("#whole") == "20.0% of CPU time: 200 ms in 200 samples"
    assert [page.point_at(0.99, row)[0] for row in (1, 2)] == ["memcpy", "Web.reply"]
    assert page.press("i").startswith("Web.reply: 20.0%")
    page.press("Escape", "i")
    page.zoom(0.5, 1)
    assert page.text(".chip") == "Ending inWeb.serve\N{MULTIPLICATION SIGN}"
    page.press("i")
    assert page.point_at(0.99, 2)[::2][:2] == [
        "Web.serve",
        "30.0% of CPU time, 300 ms in 300 samples",
    ]


def test_the_trunk_and_recursion_take_a_row_each_until_they_are_unfolded(show):
    work = [f"Web.step{n}" for n in range(8)]
    page = show(
        [
            Stack([*BOOT, "loop", *["List.map"] * 600, "work"], 60),
            Stack([*BOOT, "loop", *["List.map"] * 20, "work"], 20),
            Stack([*BOOT, "loop", *work], 20),
        ]
    )
    assert [page.point_at(0.3, row)[0] for row in (1, 2, 3, 4)] == [
        *("[10 frames from boot0 to boot9]", "loop", "List.map", "work")
    ]
    assert page.point_at(0.3, 3)[1].endswith("Recursive, up to 600 deep")
    assert "List.map \N{MULTIPLICATION SIGN}600" in page.labels()
    assert ["0.0%", "100.0%", "boot3"] in page.rows()
    page.zoom(0.9, 4)
    assert page.press("f").startswith("Web.step1: 20.0%")
    assert page.press("Escape", "End").startswith("work: 60.0%")
    assert 612 in page.visible_rows()


def test_a_zoom_brings_the_callees_into_view_and_the_tooltip_follows_a_scroll(show):
    page = show([Stack(DEEP, 3), Stack("other", 1)])
    last = page.visible_rows()[-1]
    page.zoom(0.5, last)
    assert page.visible_rows()[2] == last
    assert page.point_at(0.5, 2)[0] == DEEP[last - 1]
    page.run("""() => new Promise((done) => {
        const graph = document.getElementById("graph");
        graph.addEventListener("scroll", () => graph.scrollTop || done(null));
        graph.scrollTop = 0;
    })""")
    assert page.tooltip()[0] == DEEP[1]


def test_await_stacks_have_a_switch_that_keeps_the_zoom(show):
    woken = "main;Lwt.callback;Db.search"
    stacks = [Stack(woken, 7, waiters="Web.user"), Stack(woken, 3, waiters="Web.order")]
    assert not show(WORK).texts("#await")
    page = show(stacks)
    assert page.search("Web") == "Matched 0.0% of CPU time, 0 samples"
    page.zoom(0.5, 3)
    page.click("#await")
    assert page.text("#detail").startswith("Db.search: 70.0%")
    assert page.rows("#callers") == [["100.0%", "7.00 ms", "Web.user"]]
    page = show(with_stacks(make_profile(stacks), awaited=True))
    assert page.search("order") == "Matched 30.0% of CPU time, 3 samples"
    page.press("w")
    assert page.point_at(0.5, 1)[0] == "main"


def test_narrow_labels_differ(show):
    names = ["Tcp.Flow.write", "Ipv4.write", "Ethernet.write", "Netif.write"]
    page = show([Stack(["main", "rest"], 95), Stack(["main", *names], 5)])
    assert {label[:3] for label in page.labels()} >= {"Tcp", "Ipv", "Eth", "Net"}


def test_callees_too_narrow_to_draw_do_not_look_like_self_time(show):
    rare = [Stack(f"main;f{n}", weight=1) for n in range(1500)]
    page = show([*rare, Stack("main", weight=1500)])
    assert any(page.colour_at(0.25, 2)) and not any(page.colour_at(0.75, 2))


def test_everything_works_by_keyboard(show):
    page = show(WORK)
    assert page.press("g", "ArrowDown", "ArrowDown", "ArrowRight") == (
        "Dns.answer: 40.0% of CPU time, 400 ms in 400 samples. main.ml:60 in guest.xen"
    )
    assert page.press("Enter", "ArrowLeft").startswith("Dns.answer")
    assert page.press("Backspace").startswith("main")
    assert page.press("Escape").startswith("all")
    assert page.press("i", "ArrowDown", "ArrowRight", "ArrowRight").startswith("memcpy: 30.0%")
    assert page.press("ArrowDown").startswith("Web.reply: 20.0%")
    assert page.press("ArrowRight", "End").startswith("main: 10.0%")
    page.press("p")
    assert page.text("#details-name") == "main"
    page.press("t", *["Shift+ArrowRight"] * 4)
    assert page.text("#whole").endswith("in 100 samples")
    assert page.press("Escape", "/", "D", "n", "s", "Enter").startswith("Dns.answer: 40.0%")
    page.press("?")
    assert "Zoom in" in page.text("#help")
    page.press("Escape")
    assert not page.text("#help") and "40.0%" in page.text("#matched")


def test_escape_works_wherever_the_focus_is(show):
    page = show(WORK)
    for selector in ("#search", "#thread", "#timeline", "#functions th button", "#fold"):
        page.zoom(0.8, 2)
        page.run("(selector) => document.querySelector(selector).focus()", selector)
        assert page.press("Escape").startswith("all"), selector


def test_colours_by_kind_or_library_in_light_and_dark(show):
    page = show(
        ["main;Lwt.pause;Web.serve;Tcp.Flow.write;Tcp.send;caml_call_gc;HYPERCALL_sched_op"]
    )
    light = [page.colour_at(0.5, row) for row in (1, 2, 3, 6, 7)]
    assert [label.split()[0] for label in page.texts("#legend span")] == [
        *("OCaml", "C", "GC", "Lwt", "Xen")
    ]
    page.press("d")
    dark = [page.colour_at(0.5, row) for row in (1, 2, 3, 6, 7)]
    assert len(set(light)) == 5 and max(map(sum, dark)) < 400 < min(map(sum, light))
    page.press("c")
    assert page.texts("#legend span") == ["[native code]", "Tcp", "Lwt", "Web"]
    web, flow, send = (page.colour_at(0.5, row) for row in (3, 4, 5))
    assert web.index(max(web)) != flow.index(max(flow)) == send.index(max(send))


def test_a_small_window_shows_the_graph_and_whole_names(show):
    """This is a screen of 1024 by 768 at a zoom of 150%, less the browser's own bars."""
    name = "Cohttp_lwt.Server.handle_client.(fun) (server.ml:134)"
    page = show([Stack([*DEEP, name], 3), Stack("other", 1, thread=1)], size=(683, 430))
    assert len(page.visible_rows()) >= 10
    _, _, width, height = page.place_of("#functions td button", name)
    assert width >= page.place_of("#functions bdi", name)[2] - 1 and height < 25
    assert page.run("() => document.documentElement.scrollWidth <= innerWidth")
    page.click("#about")
    assert "4 samples" in page.text("#facts")


def test_a_stack_of_4000_frames_is_whole_both_ways(show):
    page = show([Stack([f"f{n}" for n in range(4000)])], raw_frames=True)
    assert page.press("g", "End").startswith("f3999: 100.0%")
    assert 4000 in page.visible_rows()
    assert page.press("Enter", "i", "End").startswith("f0: 100.0%")


def test_names_stay_text(show):
    name = "".join(HOSTILE_NAMES)
    facts = [("threads", {"0": name}), ("counters", [{"name": name, "value": 1}])]
    stacks = [Stack(HOSTILE_NAMES), Stack("a", thread=1)]
    page = show(make_profile(stacks, facts=facts, name=name, notes=(name,)))
    assert HOSTILE_NAMES[0] in page.names() and HOSTILE_NAMES[0] in page.text("h1")
    page.click("#functions td button", HOSTILE_NAMES[0])
    page.press("Enter", "c")
    assert page.text("#details-name") == HOSTILE_NAMES[0] == page.text(".chip bdi")
    assert page.search(HOSTILE_NAMES[0]).endswith("1 sample")
    page.reload()
    count = "(selector) => document.querySelectorAll(selector).length"
    assert (page.run(count, "script"), page.run(count, "img")) == (3, 0)


def test_an_empty_profile_opens(show):
    page = show([])
    assert page.press("g", "i", "ArrowDown", "Enter", "n", "f", "p").startswith("all: 0.0%")


def test_tasks_are_counted_and_have_waiters(show):
    page = show(make_profile([Stack("Web.serve;Web.lock;[mutex]", weight=7)], events=("tasks",)))
    page.click("#functions td button", "Web.lock")
    assert page.text("#whole") == "Widths are tasks: 7"
    assert page.texts("#details th.name")[:2] == ["Waiters", "Waits for"]


def test_a_heap_has_sizes_and_holders_and_no_timeline(show):
    stacks = [Stack("Web.cache;Web.cache: Hashtbl of 3 entries", weight=3072)]
    page = show(make_profile(stacks, events=("bytes",)))
    assert page.text("#whole") == "Widths are bytes: 3.00 KiB"
    assert page.rows()[0][2:] == [*["3.00 KiB"] * 2, stacks[0].names[1], "main.ml:20 in guest.xen"]
    page.zoom(0.5, 1)
    assert page.text("#callees th:last-child") == "Holds"
    assert not page.texts("#timeline") and "ample" not in page.run("() => document.body.innerText")
