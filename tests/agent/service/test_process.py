"""The daemon as a process: its signals, its log and what it tells systemd."""

import os
import signal
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from agent.cli.main import cli
from agent.recording.outline import outlines
from tests.agent.formats.other_tools.consumers import output_of
from tests.waiting import wait_until

AGENT = (sys.executable, "-m", "agent")


@pytest.fixture
def systemd(tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.bind(f"\0{tmp_path}")
        channel.settimeout(60)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{tmp_path}")
        yield channel


def expect(channel, *messages):
    for message in messages:
        while channel.recv(4096).decode() != message:
            pass


@pytest.mark.slow
def test_start_reload_and_stop(tmp_path, systemd):
    config, log = tmp_path / "agent.toml", tmp_path / "log"
    config.write_text('domains = ["mirage-web"]\nwindow = "1s"\ndirectory = "windows"')
    with log.open("w") as stream:
        journal = {"JOURNAL_STREAM": f"{log.stat().st_dev}:{log.stat().st_ino}"}
        command = [*AGENT, "daemon", "--simulate", "--config", config]
        daemon = subprocess.Popen(command, stderr=stream, env=os.environ | journal)
    try:
        expect(systemd, "READY=1", "STATUS=Profiling 1 guest", "WATCHDOG=1")
        config.write_text(config.read_text().replace("web", "*"))
        daemon.send_signal(signal.SIGHUP)
        expect(systemd, "RELOADING=1", "READY=1", "STATUS=Profiling 2 guests")
        config.write_text('"a\\nb" = 1')
        daemon.send_signal(signal.SIGHUP)
        expect(systemd, "STATUS=Profiling 2 guests; the last reload was refused", "WATCHDOG=1")
        daemon.terminate()
        expect(systemd, "STOPPING=1")
        assert daemon.wait(60) == 0
    finally:
        daemon.kill()
    assert {line[:3] for line in log.read_text().splitlines()} == {"<6>", "<3>"}
    assert all(outlines(path)[0].ended for path in tmp_path.rglob("*.unikprof"))
    report = output_of(
        *AGENT, "report", tmp_path / "windows", "--domain", "mirage-dns", "--since", "5m ago"
    )
    assert "mirage-dns" in report
    assert "simulated" in report


@pytest.mark.slow
def test_a_simulation_needs_no_configuration_and_a_kill_leaves_windows_that_open(tmp_path):
    daemon = subprocess.Popen([*AGENT, "daemon", "--simulate"], cwd=tmp_path)
    try:
        wait_until(lambda: any(p.stat().st_size > 3000 for p in tmp_path.rglob("mirage-web.*")))
    finally:
        daemon.kill()
        daemon.wait()
    assert "Lwt" in output_of(*AGENT, "report", tmp_path / "unikprof-simulated", "--limit", "0")


def test_a_bad_configuration_ends_with_the_status_that_the_unit_does_not_restart_on(tmp_path):
    (tmp_path / "agent.toml").write_text("frek = 1")
    result = CliRunner().invoke(cli, ["daemon", "--check", "-c", str(tmp_path / "agent.toml")])
    assert result.exit_code == 78
    assert result.output.endswith("frek: there is no such key. Did you mean freq?\n")


def test_the_watchdog_is_fed_only_while_every_sampler_makes_progress(harness, monkeypatch):
    harness.start()
    pings, guardian = [], SimpleNamespace(last_heard=time.monotonic() + 600)
    monkeypatch.setattr(harness.daemon.notifier, "alive", lambda: pings.append(1))
    monkeypatch.setattr(harness.daemon.watcher.source, "last_heard", lambda: guardian.last_heard)
    harness.daemon.turn()
    guardian.last_heard = time.monotonic() - 13
    harness.daemon.turn()
    assert pings == [1]
