"""`report` and `diff`, from their arguments to their output."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from agent.base.errors import AgentError
from agent.base.units import SECOND
from agent.cli.main import cli
from symbolize.image import open_image
from symbolize.unwind.end import End
from tests import guests
from tests.agent.profile.importers import traces
from tests.agent.recordings import PERIOD, STARTED, Stack, make_recording

HOUR = 3600 * SECOND


@pytest.fixture(autouse=True)
def _in_a_folder_in_utc(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def save(tmp_path):
    def write(file, stacks, **header):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_bytes(make_recording(stacks, **header))

    write("a.unikprof", [Stack("m;parse;copy", 100), Stack("m;reply;copy", 300, thread=1)])
    return write


def run(*arguments, status=0, stdin=None):
    result = CliRunner().invoke(cli, list(map(str, arguments)), stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def folded(*arguments):
    """In milliseconds, which is one for each sample."""
    lines = run("report", "--format", "folded", *arguments).stdout.splitlines()
    return {line.rsplit(" ", 1)[0]: int(line.split()[-1]) / PERIOD for line in lines}


def report(*arguments):
    return json.loads(run("report", "--format", "json", *arguments).stdout)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--since 50ms --until 0.11", {"m;parse;copy": 50, "m;reply;copy": 10}),
        ("--since 0 --until 00:00:00.02", {"m;parse;copy": 20}),
        ("--since 2026-01-01T01:00:00.39+01:00", {"m;reply;copy": 10}),
        ("--vcpu 1", {"m;reply;copy": 300}),
        ("--focus par.e --domain 7 --event cpu-time", {"m;parse;copy": 100}),
        ("--focus copy --ignore parse --domain w*", {"m;reply;copy": 300}),
        ("--focus (", {}),
        ("--focus a{99999999999} --focus [[a]b", {}),
        ("-D web -e cpu-time,cpu-time --until now --vcpu 0", {"m;parse;copy": 100}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_filters(save, arguments, expected):
    assert folded("a.unikprof", *arguments.split()) == expected


def test_a_filtered_report_says_what_it_left_out(save):
    text = run("report", "a.unikprof", "--since", "50ms", "--focus", "parse").stdout
    assert "350 samples at 1000 Hz" in text and "kept 50 of 350 samples" in text
    assert "Shares of CPU time: 50.0 ms in 50 samples" in text


def test_callers_and_callees(save):
    lines = run("report", "a.unikprof", "--callers", "copy", "--callees", "m").stdout.splitlines()
    rows = [line.split() for line in lines[lines.index("Callers of copy (100.0% in total)") :]]
    assert rows[2:4] == [["75.0%", "75.0%", "300", "reply"], ["25.0%", "25.0%", "100", "parse"]]
    assert rows[5][:3] == ["Callees", "of", "m"] and rows[7][-1] == "reply"
    calls = report("a.unikprof", "--callees", "parse")["events"][0]["calls"]
    assert calls == [{"caller": "parse", "callee": "copy", "samples": 100, "weight": 10**8}]


def test_merging_keeps_domains_apart(save):
    save("b.unikprof", ["m;parse;copy"], started=STARTED - HOUR)
    save("c.unikprof", ["m"], name="dns", id=9)
    assert folded("a.unikprof", "b.unikprof")["m;parse;copy"] == 101
    assert folded("a.unikprof", "c.unikprof")["[domain dns];m"] == 1
    assert folded("a.unikprof", "c.unikprof", "--domain", "dns") == {"m": 1}


def test_a_function_that_moved_between_merged_builds_has_one_row(save):
    save("b.unikprof", ["new;m;copy"], started=STARTED + HOUR)
    rows = report("a.unikprof", "b.unikprof")["events"][0]["rows"]
    assert [row["self_samples"] for row in rows if row["name"] == "copy"] == [401]


def test_a_directory_is_searched_by_domain_and_time_of_day(save, tmp_path):
    for hour in (3, 23, 24, 27, 28):
        for name in ("web", "dns"):
            started = STARTED + hour * HOUR
            save(
                f"store/{name}/{hour}.unikprof",
                [Stack(f"{name}{hour}", 9)],
                name=name,
                started=started,
            )
    (tmp_path / "store/notes.txt").write_text("not a recording")
    (tmp_path / "store/new.unikprof").touch()
    web = ("store", "--domain", "web")
    assert folded(*web, "--since", "03:00", "--until", "03:30") == {"web27": 9}
    assert folded(*web, "--since", "22:00", "--until", "1:00") == {"web23": 9, "web24": 9}
    assert folded(*web, "--since", "04:00:00.005") == {"web28": 4}
    assert folded(*web, "--until", "2026-01-01 12:00") == {"web3": 9}
    assert len(folded("store")) == 10
    assert "Skipped 1 file" in report(*web)["notes"][0]
    with pytest.raises(AgentError, match="There is: dns, web"):
        run("report", "store", "--domain", "mail")
    with pytest.raises(AgentError, match="reach from 2026-01-01 03:00:00 UTC"):
        run("report", *web, "--since", "02:00", "--until", "02:30")


def test_standard_input_and_a_cut_recording(save, tmp_path):
    result = run("report", "-", "-f", "folded", stdin=(tmp_path / "a.unikprof").read_bytes()[:-25])
    assert result.stdout == "m;parse;copy 100000000\nm;reply;copy 150000000\n"
    assert "cut short" in result.stderr


def test_the_ending_picks_the_format_and_the_file_is_private(save, tmp_path):
    run("report", "a.unikprof", "-o", "out.svg")
    assert (tmp_path / "out.svg").read_bytes().startswith(b"<svg")
    assert stat.S_IMODE((tmp_path / "out.svg").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o out.xyz", "cannot tell the format of out.xyz"),
        ("-o b.unikprof", "cannot tell the format"),
        ("-o a.unikprof --format text", "is for recordings"),
        ("-o new/ --format text", "is a folder"),
        ("-o nowhere/x.html", "folder does not exist"),
        ("--output=", "-o is empty"),
        ("--until 1960-01-01", "nothing was recorded in that range"),
        ("--since 9999-12-31T23:59 --until 03:00", "nothing was recorded in that range"),
        ("--vcpu 5", "There is: 0, 1"),
        ("--event cycles", "There is: cpu-time"),
        ("--domain dns", "There is: web"),
        ("--since 1h", "nothing was recorded in that range"),
        ("--since 00:30", "nothing was recorded in that range"),
        ("--since 2s --until 1s", "not after"),
        ("--by task --format svg", "shape text and json"),
        ("--format perfetto", "Lwt trace"),
        ("--format pprof --charge-callers", "does not apply"),
        ("--by task --charge-callers", "Leave out"),
    ],
)
def test_mistakes_are_explained_and_cost_nothing(save, arguments, message):
    with pytest.raises(AgentError, match=message):
        run("report", "a.unikprof", *arguments.split())
    assert sum(folded("a.unikprof").values()) == 400


@pytest.mark.parametrize("text", ["25:00", "0x"])
def test_a_bad_time_is_a_usage_error(save, text):
    errors = run("report", "a.unikprof", "--until", text, status=2).stderr
    assert f"'--until': '{text}' is not a time" in errors


def test_an_input_is_not_overwritten(save):
    save("b.txt", ["m"])
    with pytest.raises(AgentError, match="also an input"):
        run("report", "b.txt", "-o", "b.txt")
    assert folded("b.txt") == {"m": 1}


def test_a_recording_that_is_reached_twice_counts_once(save, tmp_path):
    save("store/b.unikprof", ["m"])
    (tmp_path / "store/latest.unikprof").symlink_to("b.unikprof")
    assert folded("store", tmp_path / "store") == {"m": 1}
    assert folded("store/b.unikprof", tmp_path / "store/b.unikprof") == {"m": 1}


def test_filters_see_a_file_that_is_named_beside_a_directory(save):
    save("store/b.unikprof", [Stack("later", 9)], name="dns", started=STARTED + HOUR)
    both = ("a.unikprof", "store")
    assert folded(*both, "--domain", "web") == folded("a.unikprof")
    assert folded(*both, "--until", "5ms") == {"m;parse;copy": 5}


def test_an_empty_export_says_why(save):
    save("idle.unikprof", [Stack("", 5, idle=True)])
    assert "idle in every sample" in run("report", "idle.unikprof", "-f", "folded").stderr
    assert "passes the filters" in run("report", "a.unikprof", "--focus=z", "-o", "x.svg").stderr
    assert run("report", "idle.unikprof", "-f", "folded", "--idle").stderr == ""


def test_a_named_pipe_gets_the_format_of_its_ending(save):
    os.mkfifo("pipe.folded")
    with os.fdopen(os.open("pipe.folded", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        run("report", "a.unikprof", "--vcpu", 0, "-o", "pipe.folded")
        assert pipe.read() == "m;parse;copy 100000000\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.unikprof", "cannot be merged"),
        ("--by line", "do not apply"),
        ("--vcpu 0", "do not apply"),
    ],
)
def test_an_lwt_trace_refuses_what_is_for_stacks(save, tmp_path, arguments, message):
    (tmp_path / "t.ctf").write_bytes(traces.packet(0, traces.SERVER))
    with pytest.raises(AgentError, match=message):
        run("report", "t.ctf", *arguments.split())


def test_a_stack_too_deep_for_perf_is_refused(save):
    save("deep.unikprof", [Stack(["f"] * 8192)])
    with pytest.raises(AgentError, match="perf holds stacks of up to"):
        run("report", "deep.unikprof", "-o", "deep.tar.gz")


def in_shell(line, **streams):
    """`agent` in the line stands for the program."""
    script = f'agent() {{ "$0" -m agent "$@"; }}; {line}'
    command = ["bash", "-c", script, sys.executable]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False, **streams)


def test_a_write_that_fails_leaves_the_old_file(save, tmp_path):
    (tmp_path / "x.html").write_text("old")
    done = in_shell("ulimit -f 4; agent report a.unikprof -o x.html")
    assert "cannot create x.html: File too large" in done.stderr
    assert (tmp_path / "x.html").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"a.unikprof", "x.html"}


def test_a_closed_pipe_is_no_error(save):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        done = in_shell("agent report a.unikprof", stdout=pipe)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, "")


def test_standard_streams_may_be_closed(save):
    done = in_shell("agent report a.unikprof >&- && agent report - <&-")
    assert done.stderr.startswith("unikprof-agent: the input is not a unikprof recording")


def test_diff_marks_real_changes_and_gates_on_them(save):
    save("b.unikprof", [Stack("m;parse;copy", 300), Stack("m;reply;copy", 100)], simulated=True)
    both = ("diff", "a.unikprof", "b.unikprof")
    result = run(*both, "--fail-above", "10%", status=3)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[0].startswith("Before a.unikprof: web, 400 ms of CPU time")
    assert lines[lines.index("Larger share") + 2].endswith("25.0% 75.0% +50.0* 100 ms 300 ms parse")
    assert lines[lines.index("Smaller share") + 2].endswith("-50.0* 300 ms 100 ms reply")
    assert "parse grew by 50.0 points" in result.stderr
    run(*both, "--fail-above", "60")
    assert "Nothing changed" in run("diff", "a.unikprof", "a.unikprof", "--fail-above", "0").stdout
    run(*both, "--fail-above", "nan", status=2)
    for name in ("text", "json", "svg", "html"):
        assert "simulated" in run(*both, "--format", name).stdout
    assert "25.0% (100 ms) before, 75.0% (300 ms) after" in run(*both, "--format", "svg").stdout


def test_diff_tells_a_change_of_share_from_a_change_of_time(save):
    save("b.unikprof", [Stack("m;parse;copy", 100), Stack("m;Web.fresh", 30)])
    result = run("diff", "a.unikprof", "b.unikprof", "--fail-above", "30", status=3)
    same = result.stdout.partition("Same time, but another share")[2]
    assert "parse" in same and "reply  (gone)" in result.stdout and "fresh  (new)" in result.stdout
    assert "parse grew by 51.9 points, which is over 30, but only because" in result.stderr
    rows = json.loads(run("diff", "a.unikprof", "b.unikprof", "-f", "json").stdout)["rows"]
    found = {r["name"]: (r["direction"], r["total"]["after_weight"] // PERIOD) for r in rows}
    assert found["parse"] == ("share only", 100) and found["reply"] == ("less", 0)


def test_diff_takes_the_groupings_of_report(save):
    for name, count in (("b", 100), ("c", 400)):
        save(name, [Stack("Tcp.Flow.write;Stdlib.List.assoc", count), Stack("Web.serve", 100)])
    output = run("diff", "b", "c", "--absolute", "--by", "library", "-c", "-f", "json").stdout
    rows = [(row["name"], row["direction"]) for row in json.loads(output)["rows"]]
    assert rows == [("Tcp", "more"), ("Web", "none")]


def simulate(image, output, frequency=999, duration=2):
    options = ["--elf", image, "-F", frequency, "-d", duration, "-o", output]
    command = [sys.executable, "-m", "agent", "--simulate", *map(str, options)]
    subprocess.run(command, check=True, capture_output=True)


@pytest.mark.slow
@pytest.mark.parametrize("guest", ["ocaml4-split", "ocaml5-split"])
def test_a_stripped_ocaml_guest_is_named_later(guest, tmp_path):
    image = guests.build(guest)
    subprocess.run(["strip", "-o", "guest.xen", image], check=True)
    simulate("guest.xen", "run.unikprof", frequency=99, duration=8)
    stripped = report("run.unikprof", "--by", "task")
    assert (tmp_path / "run.unikprof").stat().st_size < 40 * stripped["samples"]
    [event] = stripped["events"]
    assert event["split"]["minor GC"] > 0 and "is stripped" in stripped["notes"][0]
    assert [row["name"].split(".")[1] for row in event["rows"][:3]] == [
        "compress_task",
        "checksum_task",
        "encrypt_task",
    ]
    assert any("[Lwt resolution]" in stack for stack in folded("run.unikprof"))

    (tmp_path / "debug").mkdir()
    shutil.copy(image, "debug/guest.xen.debug")
    (tmp_path / "guest.map").write_bytes(subprocess.check_output(["nm", "-n", image]))
    for source in (("--elf", image), ("--debug-dir", "debug"), ("--symbols", "guest.map")):
        named = report("run.unikprof", *source)
        assert "caml_start_program" in {row["name"] for row in named["events"][0]["rows"]}
        assert (named["samples"], named["notes"]) == (stripped["samples"], [])
        # A sample in an unnamed function on the way to the collectors is only "GC" at first.
        parts = "minor GC", "major GC", "GC"
        minor, major, either = (event["split"][part] or 0 for part in parts)
        assert [named["events"][0]["split"][part] for part in parts] == [minor + either, major, 0]
    with pytest.raises(AgentError, match="not the image that was recorded: the hash"):
        run("report", "run.unikprof", "--elf", guests.build("c-split"))


@pytest.mark.slow
def test_lines_are_in_the_recording_and_need_no_image(tmp_path):
    shutil.copy(guests.build("c-split"), "guest.xen")
    simulate("guest.xen", "run.unikprof", duration=1)
    (tmp_path / "guest.xen").unlink()
    for by in ("line", "function"):
        rows = report("run.unikprof", "--by", by)["events"][0]["rows"]
        row = next(row for row in rows if row["function"] == "compress")
        assert row["file"].endswith(".c") and row["line"] > 0


@pytest.mark.slow
def test_a_recording_without_a_hash_is_named_only_if_its_addresses_are_code(save, monkeypatch):
    image = guests.build("c-split")
    start = open_image(image).symbols.find("compress").address
    for name, address in (("fits", start - 0x10), ("does-not", 0x7000_0000)):
        monkeypatch.setattr("tests.agent.recordings.TEXT_START", address)
        save(name, [Stack("nameless", end=End.LEAF_ONLY)])
    assert folded("fits", "--elf", image) == {"[no stack];compress": 1}
    assert "could not be checked" in report("fits", "--elf", image)["notes"][0]
    with pytest.raises(AgentError, match="has no code at 0x70000010"):
        run("report", "does-not", "--elf", image)


def test_a_marker_is_not_taken_for_a_regular_expression(agent):
    agent("--simulate", "-d", 0.1, "-o", "x.unikprof")
    result = agent("report", "x.unikprof", "--focus", "[xen]")
    assert result.status == 1
    assert "[xen] is not a function" in result.errors


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ("--domain web", 3 + 5),
        ("--domain db", 2),
        ("--since 30s", 2 + 5),
        ("--until 30s", 3),
        ("--since 90s", 2),
    ],
)
@pytest.mark.parametrize("cut", [0, 5])
def test_each_recording_in_a_joined_file_counts_in_a_directory(agent, options, count, cut):
    latest = make_recording([Stack("a", 2)], name="db", id=8, started=STARTED + 120 * 10**9)
    Path("joined").mkdir()
    earliest = make_recording([Stack("a", 3)])
    Path("joined/both.unikprof").write_bytes(latest[: len(latest) - cut] + earliest)
    middle = make_recording([Stack("a", 5)], started=STARTED + 60 * 10**9)
    Path("joined/one.unikprof").write_bytes(middle)
    folded = agent("report", "joined", "-f", "folded", *options.split()).output
    assert sum(int(line.split()[-1]) for line in folded.splitlines()) == count * PERIOD
