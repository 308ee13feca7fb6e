"""What holds for text, json, folded and svg alike. page/ checks the same in the page."""

import json
import re
import subprocess
from xml.etree import ElementTree

import pytest

from agent.formats import format_for
from agent.recording.code import KERNEL_LABEL
from symbolize.linux.addresses import KERNEL
from symbolize.unwind.end import End
from tests.agent.recordings import HOSTILE_NAMES, Stack, make_profile, render

FLAMEGRAPH = "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"
VIEWS = ("text", "json", "folded", "svg", "html")
MIXED = [
    Stack("main;Web.serve;memcpy", 40, weight=3_000_000),
    Stack("main;Web.serve", 20, thread=1),
    Stack("Web.serve", 7, end=End.UNREADABLE),
    Stack("xen:do_softirq", 3, end=End.LEAF_ONLY),
    Stack("", 25, idle=True),
    Stack("main;halt", 5, idle=True),
]


def tooltips(svg):
    return [title.text for title in ElementTree.fromstring(svg).findall(".//{*}g/{*}title")]


def through_flamegraph(folded):
    done = subprocess.run(["perl", FLAMEGRAPH], input=folded, capture_output=True, check=True)
    assert done.stderr == b""
    return tooltips(done.stdout)


@pytest.mark.slow
@pytest.mark.parametrize(("idle", "total", "time"), [(False, 70, 150), (True, 100, 180)])
def test_every_view_has_the_same_total(idle, total, time):
    profile = make_profile(MIXED, simulated=True)
    text, report, folded, svg = (render(profile, name, idle=idle) for name in VIEWS[:4])
    assert f"in {total} samples".encode() in text
    assert json.loads(report)["samples"] == total
    assert sum(row["self_samples"] for row in json.loads(report)["events"][0]["rows"]) == total
    assert f"all: 100.0%, {time} ms in {total} samples" in tooltips(svg)
    assert f"all ({time},000,000 samples, 100%)" in through_flamegraph(folded)


def test_folded_gives_nanoseconds_under_their_roots():
    assert sorted(render(make_profile(MIXED), "folded", idle=True).decode().splitlines()) == [
        "[idle] 25000000",
        "[idle];main;halt 5000000",
        "[truncated: unreadable stack];Web.serve 7000000",
        "[xen];do_softirq 3000000",
        "main;Web.serve 20000000",
        "main;Web.serve;memcpy 120000000",
    ]


def test_shares_and_widths_come_from_weights():
    profile = make_profile(MIXED)
    assert re.search(r"80.0% +80.0% +120 ms +40 +memcpy", render(profile, "text").decode())
    boxes = ElementTree.fromstring(render(profile, "svg")).findall("{*}g")
    widths = {re.split("[ :]", box[0].text)[0]: float(box[1].get("width")) for box in boxes}
    assert widths["memcpy"] / widths["all"] == pytest.approx(0.8, abs=0.001)


def test_events_are_never_added_to_each_other():
    profile = make_profile(
        [Stack("a", 2), Stack("b", 3, 50, event=1)], events=("cpu-time", "cycles")
    )
    events = json.loads(render(profile, "json"))["events"]
    assert [(e["event"], e["weight"]) for e in events] == [("cpu-time", 2_000_000), ("cycles", 150)]
    assert render(profile, "folded") == b"[cpu-time];a 2000000\n[cycles];b 150\n"
    assert b"Shares of cycles: 150 in 3 samples" in render(profile, "text")


@pytest.mark.parametrize("name", VIEWS)
def test_a_simulated_run_says_so(name):
    word = b'"simulated": true' if name == "json" else b"simulated"
    assert word in render(make_profile(MIXED, simulated=True), name)
    assert word not in render(make_profile(MIXED), name)


@pytest.mark.parametrize("name", ["text", "json", "svg", "html"])
def test_reports_repeat_the_notes_and_the_split(name):
    profile = make_profile(
        ["a;caml_call_gc"], notes=("image rebuilt",), facts=[("note", "rate lowered")]
    )
    output = render(profile, name)
    assert all(words in output for words in (b"image rebuilt", b"rate lowered", b"minor GC"))


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("stacks", [[], [Stack("", 3, idle=True)], [Stack("a", weight=0)]])
def test_a_profile_with_nothing_to_show_still_renders(name, stacks):
    assert render(make_profile(stacks), name) or name == "folded"


@pytest.mark.slow
@pytest.mark.parametrize("hostile", HOSTILE_NAMES)
def test_names_stay_text(hostile):
    profile = make_profile(
        [Stack([hostile, hostile], 2)], name=hostile, host=hostile, notes=(hostile,)
    )
    text = (
        render(profile, "text", callers="", callees="").decode() + render(profile, "text").decode()
    )
    assert text.replace("\n", "").isprintable()
    assert not any(line.startswith("second line") for line in text.splitlines())
    assert json.loads(render(profile, "json"))["events"][0]["rows"][0]["name"] == hostile
    tags = {
        node.tag.split("}")[1] for node in ElementTree.fromstring(render(profile, "svg")).iter()
    }
    assert tags == {"svg", "title", "rect", "text", "g"}
    folded = render(profile, "folded")
    assert folded.count(b";") == folded.count(b"\n") == 1
    drawn = through_flamegraph(folded)
    assert len(drawn) == 3 and all("(2,000,000 samples, 100" in tooltip for tooltip in drawn)


def test_a_stack_of_2000_frames_comes_out_whole():
    frames = [f"f{number}" for number in range(2000)]
    profile = make_profile([Stack(frames)])
    assert render(profile, "folded").decode() == ";".join(frames) + " 1000000\n"
    picture = render(profile, "svg", raw_frames=True)
    assert [tip.split()[0] for tip in tooltips(picture)[1:]] == frames
    assert len(json.loads(render(profile, "json"))["events"][0]["rows"]) == 2000
    assert len(re.findall(rb" f\d+\n", render(profile, "text", limit=0))) == 2000


def test_a_picture_draws_the_trunk_and_a_recursion_as_a_row_each():
    picture = render(make_profile([Stack([*"abcde", *["List.map"] * 600, "f"])]), "svg")
    assert [text.text for text in ElementTree.fromstring(picture).findall("{*}g/{*}text")] == [
        *("all", "[5 frames from a to e]", "List.map \N{MULTIPLICATION SIGN}600", "f")
    ]


def test_a_linux_guests_kernel_has_a_colour_of_its_own():
    profile = make_profile(["write;vfs_write"])
    kernel = profile.modules[0]._replace(label=KERNEL_LABEL)
    profile.modules.append(kernel)
    profile.locations[:] = [
        each._replace(address=KERNEL + 1, module=kernel) if each.name == "vfs_write" else each
        for each in profile.locations
    ]
    fills = [
        box[1].get("fill") for box in ElementTree.fromstring(render(profile, "svg")).findall("{*}g")
    ]
    (red, _, blue), (kernel_red, _, kernel_blue) = (bytes.fromhex(fill[1:]) for fill in fills[1:])
    assert red > blue and kernel_red < kernel_blue


def test_the_longest_ending_picks_the_format():
    names = ["a.json", "a.speedscope.json", "perf.data", "A.HTML", "a.pb.gz", "a.unikprof", "json"]
    found = ["json", "speedscope", "perf", "html", "pprof", "unikprof", None]
    assert list(map(format_for, names)) == found
