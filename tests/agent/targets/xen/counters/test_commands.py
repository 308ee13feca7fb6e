import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from agent.base.errors import AgentError
from agent.cli.commands import vpmu as vpmu_command
from agent.cli.main import cli
from agent.profile.counters import counters
from agent.profile.load import load_profile
from agent.targets.xen.counters.events import parse_events
from hypercall.xen import Xen
from hypercall.xenpmu import Mode
from sim.counters.xenoprof import XEN_ADDRESS
from sim.host import SimulatedHost
from tests.agent.rows import rows_of


def run(*arguments):
    result = CliRunner().invoke(cli, [str(each) for each in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_stat_shows_two_simulated_guests_that_compete():
    text = run("stat", "--simulate", "-d", "300ms", "-e", "cycles,instructions")
    assert "'mirage-web' (domain 1), vCPU 0" in text
    assert "'mirage-dns' (domain 2), vCPU 0" in text
    for word in ("waiting", "context-switches", "migrations", "tsc-cycles", "IPC"):
        assert text.count(f" {word} ") == 2
    assert all("(simulated)" in line for line in text.splitlines() if line)


def test_stat_prints_a_line_of_json_for_each_interval():
    arguments = ("stat", "--simulate", "-D", "mirage-dns", "-d", "500ms", "-I", "200ms", "--json")
    text = run(*arguments)
    lines = [json.loads(line) for line in text.splitlines()]
    assert [round(line["elapsed"] / 1e6) for line in lines] == [200, 200, 100]
    (vcpu,) = lines[0]["vcpus"]
    assert vcpu["domain"] == "mirage-dns"
    assert {figure["label"] for figure in vcpu["figures"].values()} == {"simulated"}
    assert run(*arguments) == text != run(*arguments, "--seed", 1)


def test_a_recording_has_the_samples_the_figures_and_xens_names(tmp_path):
    symbols, recording = tmp_path / "xen-syms.map", tmp_path / "events.unikprof"
    symbols.write_text(f"{XEN_ADDRESS - 16:x} T do_grant_table_op\n{XEN_ADDRESS + 16:x} T next\n")
    events = ("-e", "cycles,branch-misses", "--period", 300_000, "--xen-syms", symbols)
    run("record", "--simulate", "-d", "400ms", *events, "-o", recording)
    profile = load_profile([recording])
    figures = {figure.name: figure.value for figure in counters(profile)}
    assert sum(row.weight for row in rows_of(profile) if row.event == 0) == figures["cycles"]
    assert figures["waiting"] > 0
    assert "[xen];do_grant_table_op" in run("report", recording, "--format", "folded")
    text = run("report", recording)
    assert "It has no stack" in text
    assert "context-switches" in text


def test_events_are_read_as_people_type_them():
    events = parse_events(["Cycles, r01C2", "cycles"])
    assert [(e.name, e.code(amd=False), e.code(amd=True)) for e in events] == [
        ("cycles", 0x3C, 0x76),
        ("r01c2", 0x1C2, 0x1C2),
    ]


@pytest.mark.parametrize(
    ("events", "period", "message"),
    [
        (["cylces"], None, "Did you mean cycles"),
        (["cycles,"], None, "no event ''"),
        (["rXYZ"], None, "no event"),
        (["cycles"], 1000, "floods every CPU"),
        (["cache-misses"], 2**31, "does not fit"),
        ([], 10**6, "only to hardware events"),
    ],
)
def test_bad_events_are_refused(events, period, message):
    with pytest.raises(AgentError, match=message):
        parse_events(events, period)


def test_vpmu_at_boot_leaves_a_rule_even_if_xen_refuses_now(tmp_path, monkeypatch):
    host, rule = SimulatedHost(), tmp_path / "tmpfiles.d" / "vpmu.conf"
    host.vpmu.mode = Mode.SELF
    guest = host.xl.create("guest")
    monkeypatch.setattr("agent.targets.xen.host.open_xen", lambda: Xen(host))
    monkeypatch.setattr(vpmu_command, "BOOT_FILE", rule)
    run("vpmu", "all", "--at-boot")
    assert rule.read_text().endswith("w /sys/hypervisor/pmu/pmu_mode - - - - all\n")
    assert run("vpmu") == "self\n"
    host.xl.destroy(guest)
    assert run("vpmu", "all") == "all\n"


@pytest.mark.slow
def test_ctrl_c_ends_stat_with_its_last_figures():
    command = [sys.executable, "-m", "agent", "stat", "--simulate", "-I", "100ms", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["vcpus"]
        process.send_signal(2)
        rest = process.stdout.readlines()
    assert process.returncode == 0
    assert json.loads(rest[-1])["vcpus"]
