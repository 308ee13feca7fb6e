"""The exports as users reach them."""

import json
import re
import subprocess
import sys

import pytest

from tests.agent.formats.other_tools.consumers import Perf, output_of, pprof_stacks
from tests.agent.profile.importers import traces
from tests.guests import GUESTS

AGENT = (sys.executable, "-m", "agent")


@pytest.mark.slow
def test_every_format_has_the_same_total(tmp_path):
    recording, perf = tmp_path / "run.unikprof", Perf(tmp_path)
    output_of(*AGENT, "--simulate", "--duration", "1", "-o", recording)
    for name in ("perf.data", "run.pb.gz", "run.speedscope.json", "run.firefox.json", "run.folded"):
        output_of(*AGENT, "report", recording, "-o", tmp_path / name)
    piped = subprocess.check_output([*AGENT, "report", recording, "--format", "perf"])
    speedscope, firefox = (
        json.loads((tmp_path / f"run.{name}.json").read_text())
        for name in ("speedscope", "firefox")
    )
    total = int(re.search(r" in (\d+) samples", output_of(*AGENT, "report", recording))[1])
    assert total > 50
    assert perf.stacks() == perf.stacks(content=piped)
    assert perf.stacks() == pprof_stacks(tmp_path / "run.pb.gz", "-noinlines")
    assert {
        perf.stacks().total(),
        sum(len(profile["samples"]) for profile in speedscope["profiles"]),
        sum(thread["samples"]["length"] for thread in firefox["threads"]),
    } == {total}
    folded = map(int, re.findall(r"(\d+)\n", (tmp_path / "run.folded").read_text()))
    time = sum(sum(profile["weights"]) for profile in speedscope["profiles"])
    assert sum(folded) == time


@pytest.mark.slow
def test_record_streams_to_perf(perf):
    command = [*AGENT, "--simulate", "--duration", "1", "--format", "perf", "-o", "-"]
    run = subprocess.run(command, capture_output=True, check=True)
    report = perf("report", "--stdio", "--header", "-g", "none", content=run.stdout)
    total = re.search(r" in (\d+) samples", run.stderr.decode())[1]
    assert re.search(rf"# Samples: {total} +of event 'simulated-cpu-time'", report)
    assert re.search(r"# cmdline : \S+ --simulate --duration 1", report)
    assert re.search(r"mirage-web +mirage-web\.xen +\[\.\] Template\.escape_html", report)


def test_report_reads_an_lwt_trace(tmp_path):
    (tmp_path / "trace.ctf").write_bytes(traces.packet(0, traces.SERVER))
    assert "4 tasks (2 failed, 1 unfinished)" in output_of(*AGENT, "report", tmp_path / "trace.ctf")


@pytest.mark.xen("4.20")
def test_a_real_guest_streams_to_the_perf_of_the_user_who_ran_sudo(lab, tmp_path):
    guest, perf = lab.create_guest("c-split"), Perf(tmp_path)
    options = ("--domain", guest.name, "-F", "199", "-d", "3", "--format", "perf", "-o", "-")
    sudo = ("env", "SUDO_UID=1000", "SUDO_GID=1000")
    stream = lab.run(*sudo, "unikprof-agent", *options, text=False).stdout
    for path in re.findall(rb"/var/cache/unikprof-images/1000/[^\0]+", stream):
        as_user = ("setpriv", "--reuid=1000", "--regid=1000", "--clear-groups")
        copy = tmp_path / "dom0" / path.decode().lstrip("/")
        copy.parent.mkdir(parents=True)
        copy.write_bytes(lab.run(*as_user, "cat", path.decode(), text=False).stdout)
    report = perf("report", "--stdio", "-g", "none", "--symfs", "dom0", content=stream)
    shares = {
        name: float(share) / 100 for share, name in re.findall(r"([\d.]+)%.* (\w+)\n", report)
    }
    for name, share in GUESTS["c-split"].split.items():
        assert shares[name] == pytest.approx(share, abs=0.12)
