"""Core files and causes of death, on real Xen."""

import re
import subprocess

import pytest

from tests import guests
from tests.agent.targets.process.runs import AGENT, ENVIRONMENT
from tests.agent.targets.xen import runs
from tests.waiting import wait_until

pytestmark = pytest.mark.long


def die(lab, guest, **settings):
    domain = lab.create_guest(guest, on_crash="preserve", on_reboot="preserve", **settings)
    wait_until(lambda: "s" in domain.status().state)
    return domain


def dump_core(lab, domain, folder, *options):
    """Xen writes it there, and it is read here."""
    lab.run("xl", "dump-core", domain.id, "/work/core")
    (folder / "core").write_bytes(lab.read("/work/core"))
    argv = [*AGENT, "dump", "--core", folder / "core", *options]
    return subprocess.run(argv, env=ENVIRONMENT, check=True, capture_output=True, text=True).stdout


def test_a_pv_guests_core_file(lab, tmp_path):
    domain = lab.create_guest("pv-dumpable")
    wait_until(lambda: runs.cpu_time(lab, domain) > 10**8)
    dumped = dump_core(lab, domain, tmp_path, "--elf", guests.build("pv-dumpable"))
    assert re.search(r"vCPU 0: busy.*serve.*guest_main.*thread_starter", dumped, re.DOTALL)


def test_a_triple_fault(lab):
    dumped = lab.run("unikprof-agent", "dump", "-D", die(lab, "c-triple-fault").name).stdout
    assert re.search(r"rebooted on a triple fault.*#0 .* read_wild", dumped, re.DOTALL)


def test_a_recording_ends_with_the_uncaught_exception(lab):
    domain = lab.create_guest("ocaml5-uncaught", paused=True, on_crash="preserve")
    agent = runs.start(lab, domain)
    domain.unpause()
    agent.finish()
    [death] = runs.report(lab)["deaths"]
    assert death["cause"] == "an uncaught exception (Uncaught.Corrupt_index)"
    assert death["backtrace"][0]["function"] == "Uncaught.check_index"
