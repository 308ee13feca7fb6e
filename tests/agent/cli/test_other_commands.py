import os
import pty
import re
import subprocess
import sys

import pytest

from agent.base import units
from tests import guests
from tests.cache import run_tool


def test_list_shows_each_domain_with_its_image(agent):
    output = agent("list", "--simulate").output
    assert "simulated" in output
    assert re.search(r"1 +mirage-web +HVM/PVH +1 .*/mirage-web\.xen", output)


def test_doctor_says_why_this_is_no_xen_host_and_what_to_try(agent):
    result = agent("doctor")
    assert result.status == 1
    assert re.search(r"FAIL +Xen: .* not a Xen host\n +Run this in dom0", result.output)


def test_doctor_passes_the_simulated_host(agent):
    result = agent("doctor", "--simulate")
    assert result.status == 0
    assert "Guest 'mirage-web': runs" in result.output


def test_dump_walks_an_idle_guest(agent):
    output = agent("dump", "--simulate", "--elf", guests.build("c-idle"), "--lines").output
    assert re.search(
        r"simulated\)\n\nvCPU 0: idle\n +#0 .* guest_main\+0x\w+ +at .*split\.c", output
    )
    assert "truncated" not in output


def test_dump_keeps_its_stacks_when_the_dwarf_is_damaged(agent, tmp_path):
    junk, image = tmp_path / "junk", tmp_path / "guest.xen"
    junk.write_bytes(bytes(1 << 20))
    run_tool("objcopy", f"--update-section=.debug_info={junk}", guests.build("c-idle"), image)
    result = agent("dump", "--simulate", "--elf", image, "--lines")
    assert result.status == 0
    assert "Some source lines are missing" in result.output
    assert "guest_main+0x" in result.output


def test_dump_shows_a_deep_stack_whole(agent):
    output = agent("dump", "--simulate", "--elf", guests.build("c-very-deep")).output
    assert re.search(r"#2099 .* run_on_stack", output)


def test_top_prints_tables_away_from_a_terminal(agent):
    output = agent("top", "--simulate", "-d", 0.25, "-F", 999, "--sort", "total").output
    assert output.startswith("mirage-web (simulated)")
    totals = [float(total) for total in re.findall(r"(?m)^ *[\d.]+% +([\d.]+)% ", output)]
    assert totals[0] == 100 > totals[-1]
    assert totals == sorted(totals, reverse=True)


@pytest.mark.slow
def test_top_draws_on_a_terminal_until_q():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "agent", "top", "--simulate"]
    terminal = {"stdin": theirs, "stdout": theirs, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(command, **terminal) as process:
        shown = b""
        while b"Function" not in shown:
            shown += os.read(ours, 1000)
        os.write(ours, b"q")
        while b"\x1b[?1049l" not in shown:
            shown += os.read(ours, 1000)
    assert b"q: quit" in shown
    assert process.returncode == 0


def test_help_cuts_no_commands_summary_short(agent):
    assert "..." not in agent("--help").output.partition("Commands:")[2]


def test_help_loads_nothing_heavy():
    program = "import sys; from agent.cli.main import cli; cli(['--help'], standalone_mode=False)"
    program += "; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "record" in loaded
    assert not {"construct", "elftools", "psutil", "rich", "unicorn", "zstandard"} & set(loaded)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("30", 30),
        ("30s", 30),
        (" 5 M ", 300),
        ("1.5h", 5400),
        ("250ms", 0.25),
        ("7d", 604800),
        ("2 hours", 7200),
    ],
)
def test_durations_are_read_as_people_type_them(text, seconds):
    assert units.parse_duration(text) == seconds * units.SECOND


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("rep", "report"), ("--dom", "--domain"), ("--simulate --format fol", "folded")],
)
def test_completion_knows_commands_and_the_default_commands_options(
    agent, monkeypatch, typed, offered
):
    assert "_UNIKPROF_AGENT_COMPLETE" in agent("completion", "zsh").output
    monkeypatch.setenv("_UNIKPROF_AGENT_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"unikprof-agent {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert agent().output == f"plain,{offered}\n"
