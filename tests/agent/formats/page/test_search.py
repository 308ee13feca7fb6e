"""The search, the table and the picked function, which must agree with the text report."""

import json

from agent.profile import summary
from agent.profile.figures import percent
from agent.profile.filters import Filters, apply_filters
from agent.recording.code import Line
from symbolize.unwind.end import End
from tests.agent.formats.page.user import WORK
from tests.agent.recordings import Stack, make_profile, render

LWT = ["Lwt.callback", "Lwt.iter_callback_list", "Lwt.resolve"]
MIRAGE = [
    Stack(["main", *LWT * 3, "Tcp.Flow.write", "caml_c_call", "mirage_tcp_checksum"], 1),
    Stack(["main", *LWT, "Tcp.Flow.writev", "caml_apply2", "Stdlib.List.map.(fun)"], 2),
    Stack(["main", "Lwt.callback", "Web.serve", "caml_apply2"], 4),
    Stack(["main", "Web.serve", "Web.serve", "operator[]"], 8),
    Stack(["Web.stack"], 16, end=End.UNREADABLE),
    Stack(["xen:do_softirq"], 32, end=End.LEAF_ONLY),
    Stack(["main", "Tcp.idle"], 64, idle=True),
]
PATTERNS = (
    *("tcp", "Tcp", "(?i)tcp", "Tcp.Flow.write", " Tcp.Flow.write\t", "Flow.write", "Tcp.idle"),
    *("Lwt.callback", "Lwt.resolve", "Lwt", "caml_c_call", "apply", "stack", "write$", r"\Amain\Z"),
    *("List.map.(fun)", "map.(f", "operator[]", "r[]", "[]x]", "serve|checksum", "(?P<a>ma)p"),
    *("wri{,2}te", "nothing"),
)


def test_a_pattern_matches_the_samples_that_focus_keeps(show):
    profile = make_profile(MIRAGE)
    kept = [summary.totals(apply_filters(profile, Filters(focus=[p]))).samples for p in PATTERNS]
    assert len(set(kept)) > 8
    for options in ({}, {"charge_callers": True}):
        page = show(profile, **options)
        found = [int(page.search(pattern).split()[-2]) for pattern in PATTERNS]
        assert dict(zip(PATTERNS, found, strict=True)) == dict(zip(PATTERNS, kept, strict=True))


def test_the_table_has_the_rows_of_the_text_report(show):
    profile = make_profile(MIRAGE)
    [event] = json.loads(render(profile, "json"))["events"]
    shares = [
        [
            *(percent(row[f"{part}_weight"] / event["weight"]) for part in ("self", "total")),
            row["name"],
        ]
        for row in event["rows"]
    ]
    page = show(profile)
    assert sorted(page.rows()) == sorted(shares)
    page.click("th button", "Total")
    assert page.names()[:3] == ["do_softirq", "[xen]", "Web.stack"]
    page.click("[data-set='layout=table']")
    assert page.rows()[2] == [
        *("25.4%", "25.4%", "16.0 ms", "16.0 ms", "16", "Web.stack", "main.ml:130 in guest.xen")
    ]


def test_the_search_explains_what_is_not_obvious(show):
    page = show(MIRAGE)
    for pattern, advice in (
        ("map.(f", "This is not a valid regular expression, so it was taken as text."),
        ("caml_c_call", "The graph leaves these frames out."),
        ("[xen]", "These frames are not functions, so --focus does not select them."),
        ("Web", ""),
        ("FLOW", "Ignore case"),
    ):
        page.search(pattern)
        assert page.text("#advice") == advice
    page.click("#advice button")
    assert page.names() == ["Tcp.Flow.writev", "Tcp.Flow.write"]


def test_a_folded_frame_is_marked_only_where_it_has_the_function(show):
    stacks = [Stack("a;Lwt.callback;Lwt.resolve;x", 6), Stack("b;Lwt.callback;y", 4)]
    page = show(stacks)
    for _ in ("top down", "inverted"):
        assert page.colour_at(0.3, 2) == page.colour_at(0.8, 2)
        page.search("Lwt.resolve")
        marked, other = (page.colour_at(across, 2) for across in (0.3, 0.8))
        assert marked[0] > marked[2] and other[0] < other[2]
        assert page.text("#place") == "1 place"
        page.press("Escape", "i")


def test_matches_below_other_matches_are_places_too(show):
    page = show([Stack("caml_start;Web.serve;caml_hash", 3), Stack("caml_start;Web.log", 1)])
    page.search("caml_")
    assert [page.press(key).split(":")[0] for key in "Nn"] == ["caml_hash", "caml_start"]
    page.press("i")
    assert page.text("#place") == "3 places"


def test_a_picked_function_shows_its_places_callers_callees_and_lines(show):
    deep = [f"Net.layer{n}" for n in range(70)]
    stacks = [
        Stack([*deep, "Web.copy", "memcpy"], 1200),
        Stack([*deep, "Web.copy"], 400),
        Stack("Web.reply;Web.copy;Web.copy;memcpy", 1399),
        Stack("Web.rare;Web.copy", 1),
    ]
    profile = make_profile(stacks)
    profile.locations[:] = [
        each._replace(lines=(Line(each.name, "lib/web.ml", 7),))
        if each.name == "Web.copy"
        else each
        for each in profile.locations
    ]
    page = show(profile)
    page.click("#functions td button", "Web.copy")
    assert page.text("#detail").startswith("Web.copy: 53.3%") and 71 in page.visible_rows()
    assert page.text("#details-figures") == "Total 100.0%, 3.00 s; self 13.4%, 401 ms"
    assert [row[::2] for row in page.rows("#callers")] == [
        *(["53.3%", "Net.layer69"], ["46.6%", "Web.copy"]),
        *(["46.6%", "Web.reply"], ["<0.1%", "Web.rare"]),
    ]
    assert [row[2] for row in page.rows("#callees")] == ["memcpy", "Web.copy", "[itself]"]
    assert page.rows("#lines") == [["100.0%", "3.00 s", "web.ml:7", "401 ms"]]
    assert page.press("n").startswith("Web.copy: 46.6%") and 2 in page.visible_rows()
    # This one is too narrow to be drawn otherwise.
    assert page.press("n").startswith("Web.copy: <0.1%")
    assert page.text("#place") == "3 of 3 places"
    assert page.press("ArrowUp").startswith("Web.rare")
    page.click("#callees td button", "memcpy")
    assert page.text("#details-name") == "memcpy"


def test_the_address_holds_the_view_and_back_undoes_a_step(show):
    profile = make_profile(
        [*WORK, Stack("main;miss", 5, 7, event=1)], events=("cpu-time", "cycles")
    )
    page = show(profile)
    parts = "#whole, .chip, #matched, #range, #functions, #details, [aria-pressed=true]"
    steps = [
        lambda: page.zoom(0.3, 2),
        lambda: page.drag("#timeline", 0.05, 0.5),
        lambda: page.press("/", "m", "e", "m", "Enter"),
        lambda: page.press("i"),
        lambda: page.click("#functions td button", "memcpy"),
        lambda: page.fill("#thread", "1"),
        lambda: page.fill("#event", "cycles"),
    ]
    seen = [page.texts(parts)]
    for step in steps:
        step()
        assert page.texts(parts) not in seen
        seen.append(page.texts(parts))
    assert "no samples" in page.labels()[-1]
    page.back()
    page.back()
    page.reload()
    assert page.texts(parts) == seen[-3]
    address = page.run("() => location.hash")
    for view in seen[-4::-1]:
        page.back()
        assert page.texts(parts) == view
    assert show(profile, address=address).texts(parts) == seen[-3]


def test_an_address_that_does_not_fit_shows_what_it_can(show):
    address = (
        "#zoom=zz.1&leaves=.&since=x&until=&thread=9&event=no&pick=%&sort=-&layout=?&search=Dns"
    )
    page = show(WORK, address=address)
    assert page.text("#matched") == "Matched 40.0% of CPU time, 400 samples"
