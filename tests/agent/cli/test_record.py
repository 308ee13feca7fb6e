import json
import os
import pty
import re
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

from agent.base.errors import AgentError
from agent.capture.source import Capture
from agent.profile.load import load_profile
from agent.recording.facts import Batch, Tally
from tests import guests

SHORT = ("--simulate", "--duration", "0.3", "--freq", "999")
COMMAND = (sys.executable, "-m", "agent")


def files():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.slow
def test_the_page_has_every_sampled_line_or_else_none(agent, monkeypatch):
    def lines(page):
        facts = re.search(r'"facts-data" type="application/json">(.*?)</script>', page)[1]
        return sorted(line for _, line in json.loads(facts)["stacks"][0]["lines"] if line)

    agent(*SHORT)
    reported = lines(agent("report", "mirage-web.unikprof", "-f", "html").output)
    assert lines(Path("mirage-web.html").read_text()) == reported != []
    monkeypatch.setattr("agent.profile.merger._SMALL_SAMPLES", 1)
    assert lines(agent(*SHORT, "-o", "-", "-f", "html").output) == []


def test_it_leaves_a_private_recording_and_flame_graph(agent):
    result = agent(*SHORT)
    assert result.status == 0
    assert files() == ["mirage-web.html", "mirage-web.unikprof"]
    assert {stat.S_IMODE(Path(name).stat().st_mode) for name in files()} == {0o600}
    assert re.search(r"simulated: \d+ samples at \d+ Hz, paused \S+ of the time\n", result.output)
    assert "Template.escape_html" in result.output
    assert "simulated" in Path("mirage-web.html").read_text()


def test_a_file_that_was_not_named_is_never_overwritten(agent):
    Path("mirage-web.html").write_text("mine")
    Path("mirage-web-2.unikprof").symlink_to("elsewhere")
    agent(*SHORT)
    assert Path("mirage-web.html").read_text() == "mine"
    assert {"mirage-web-3.html", "mirage-web-3.unikprof"} < set(files())
    assert "elsewhere" not in files()


def test_a_named_link_is_replaced_and_not_followed(agent):
    Path("precious").write_text("mine")
    Path("x.unikprof").symlink_to("precious")
    agent(*SHORT, "-o", "x.unikprof")
    assert Path("precious").read_text() == "mine"
    assert not Path("x.unikprof").is_symlink()


@pytest.mark.parametrize("name", ["x.unikprof", "x.folded", "x.html", "x.pb.gz"])
def test_a_named_output_is_the_only_file(agent, name):
    Path("x-2.unikprof").touch()
    assert agent(*SHORT, "-o", name).status == 0
    assert files() == ["x-2.unikprof", name]


@pytest.mark.parametrize(
    "output", [(), *(("-o", n) for n in ("old.unikprof", "new.unikprof", "old.html"))]
)
@pytest.mark.parametrize("step", ["open_target", "add_modules", "deliver"])
def test_a_guest_that_cannot_be_sampled_changes_no_file(agent, monkeypatch, step, output):
    def fail(_, sink=None, *__):
        if sink:
            sink.add(Batch([], Tally()))
        raise AgentError("it has gone")

    monkeypatch.setattr(f"agent.targets.xen.subject.DomainSubject.{step}", fail)
    old = {"old.html": "graph", "old.unikprof": "recording"}
    for name, content in old.items():
        Path(name).write_text(content)
    result = agent(*SHORT, *output)
    assert (result.status, "it has gone" in result.errors) == (1, True)
    assert {name: Path(name).read_text() for name in files()} == old


@pytest.mark.slow
def test_a_command_that_cannot_be_run_changes_no_file(tmp_path):
    (tmp_path / "old.unikprof").write_text("recording")
    (tmp_path / "script").write_text("#!/no/such/interpreter\n")
    (tmp_path / "script").chmod(0o700)
    command = [*COMMAND, "-o", "old.unikprof", "--", "./script"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert b"interpreter or loader is missing" in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["old.unikprof", "script"]
    assert (tmp_path / "old.unikprof").read_text() == "recording"


def test_from_its_first_batch_on_the_recording_opens_under_its_name(agent, monkeypatch):
    deliver, sampled, found = Capture.deliver, [], []

    def deliver_and_read(capture, batch, *rest):
        deliver(capture, batch, *rest)
        sampled.append(sum(sampled[-1:]) + len(batch.samples))
        found.append(len(load_profile([Path("x.unikprof")]).samples.times))

    monkeypatch.setattr(Capture, "deliver", deliver_and_read)
    Path("x.unikprof").write_text("old")
    assert agent(*SHORT, "-o", "x.unikprof").status == 0
    assert found == sampled
    assert len(found) > 1


def test_a_rendering_that_fails_says_where_the_run_is(agent, monkeypatch):
    Path("file").touch()
    monkeypatch.delenv("SUDO_UID", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", "file")
    result = agent(*SHORT, "-o", "x.data")
    assert result.errors.endswith("The run is saved in x.unikprof\n")
    assert (result.status, files()) == (1, ["file", "x.unikprof"])


def test_standard_output_holds_the_data_and_nothing_else(agent):
    result = agent(*SHORT, "-o", "-")
    assert "Shares of CPU time" in result.errors
    assert files() == []
    Path("piped.unikprof").write_bytes(result.data)
    folded = agent("report", "piped.unikprof", "--format", "folded").output
    assert folded == agent(*SHORT, "-o", "-", "--format", "folded").output


@pytest.mark.parametrize("output", ["-", "/dev/stdout"])
def test_a_recording_is_kept_off_a_terminal(agent, monkeypatch, output):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    result = agent(*SHORT, "-o", output)
    assert (result.status, result.data) == (1, b"")
    assert "not for a terminal" in result.errors


def test_a_descriptor_that_the_shell_opened_is_appended_to(agent):
    with Path("log").open("a") as log:
        print("before", file=log, flush=True)
        agent(*SHORT, "-f", "folded", "-o", f"/dev/fd/{log.fileno()}")
    assert Path("log").read_text().startswith("before\n[simulated];")


@pytest.mark.slow
def test_a_second_signal_ends_a_run_whose_output_is_stuck(tmp_path):
    os.mkfifo(tmp_path / "stuck.html")
    command = [*COMMAND, *SHORT, "--wait", "-o", tmp_path / "stuck.html"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        # The second of these lines comes once the signals are being handled and the wait is over.
        assert b"before sampling" in process.stderr.readline() + process.stderr.readline()
        while process.poll() is None:
            time.sleep(0.3)
            process.terminate()
    assert process.returncode == -signal.SIGTERM


def test_the_same_seed_gives_the_same_profile(agent):
    first, again, other = (
        agent(*SHORT, "--seed", seed, "-f", "folded", "-o", "-").output for seed in (1, 1, 2)
    )
    assert first == again != other


def test_idle_time_is_drawn_only_when_asked_for(agent):
    assert "[idle]" not in agent(*SHORT, "-f", "folded", "-o", "-").output
    assert "[idle]" in agent(*SHORT, "-f", "folded", "-o", "-", "--idle").output


def test_another_guest_has_its_known_split(agent):
    image = guests.build("c-split")
    result = agent("--simulate", "--elf", image, "-d", 2.4, "-F", 999, "-f", "json", "-o", "-")
    event = json.loads(result.output)["events"][0]
    shares = {row["name"]: row["self_weight"] / event["weight"] for row in event["rows"]}
    for name, share in guests.GUESTS["c-split"].split.items():
        assert shares[name] == pytest.approx(share, abs=0.02)


def test_a_32_bit_guest_is_refused(agent):
    result = agent("--simulate", "--elf", guests.build("c-32bit"), "-d", 1)
    assert (result.status, files()) == (1, [])
    assert "32-bit" in result.errors


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--freq 99", "Say what to sample"),
        ("--domain web", "not a Xen host"),
        ("--simulate --domain web", "no domain 'web'. The guests here are: mirage-web (1)"),
        ("--simulate --domain 0", "dom0, which cannot pause itself"),
        ("--simulate --elf missing.xen", "'missing.xen' does not exist"),
        (f"--simulate --elf {__file__}", "ELF"),
        ("--simulate --freq 0", "not a whole number from 1 to 10000"),
        ("--simulate --freq fast", "not a whole number from 1 to 10000"),
        ("--simulate --freq 10001", "not a whole number from 1 to 10000"),
        ("--simulate --duration soon", "Try 30, 30s"),
        ("--simulate --duration 0", "Try 30, 30s"),
        ("--simulate -o x.docx", "cannot tell the format of x.docx"),
        ("--simulate -o nowhere/x.html", "folder does not exist"),
        ("--simulate -o . -f html", "is a folder"),
        ("--simulate -o x.unikprof -f html", "is for recordings"),
        ("--simulate --output=", "-o is empty"),
        ("--simulate --pid 1", "not several"),
        ("--simulate --period 5", "go with --event"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(agent, arguments, words):
    result = agent(*arguments.split())
    assert result.status != 0
    assert words in result.errors
    assert (result.output, files()) == ("", [])


@pytest.mark.slow
def test_a_terminal_gets_a_status_line_until_ctrl_c(tmp_path):
    ours, theirs = pty.openpty()
    with subprocess.Popen([*COMMAND, "--simulate"], cwd=tmp_path, stderr=theirs) as process:
        shown = b""
        while b"paused" not in shown:
            shown += os.read(ours, 1000)
        process.send_signal(signal.SIGINT)
    assert re.search(rb"mirage-web \(simulated\)  0:0\d  \d+ samples  \d+ Hz", shown)
    assert process.returncode == 0
    assert (tmp_path / "mirage-web.html").stat().st_size > 1000
