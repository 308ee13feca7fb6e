"""Snapshots, core files and last stacks, on real Xen."""

import re
import subprocess

import pytest

from tests import guests
from tests.agent.targets.process.runs import AGENT, ENVIRONMENT
from tests.agent.targets.xen import runs
from tests.waiting import wait_until

pytestmark = pytest.mark.long

_TAKE = """
import sys
from agent.cli.snapshots import open_source
from agent.cli.target_options import TargetOptions
with open_source(TargetOptions((sys.argv[1],))) as source:
    snapshot = source.take(lambda memory, threads: len(threads[0].stack) > 2)
    [thread], [module] = snapshot.threads, snapshot.modules
    again, _ = snapshot.walker.walk(snapshot.memory, thread.registers)
    assert tuple(again) == thread.stack and snapshot.copied > 0
    print(*(module.function_at(address).name for address in again))
"""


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


def test_a_fault_is_unwound_in_the_preserved_domain(lab):
    """Dumping the core of a PVH guest takes minutes under emulation."""
    domain = die(lab, "c-fault", memory=8)
    stack = r"report_trap.*page_fault.*read_wild\+0x0.*guest_main.*run_on_stack"
    dumped = lab.run("unikprof-agent", "dump", "-D", domain.name).stdout
    assert "The guest crashed on a page fault in read_wild." in dumped
    assert re.search(stack, dumped, re.DOTALL)


def test_a_pv_guests_core_file(lab, tmp_path):
    domain = lab.create_guest("pv-dumpable")
    wait_until(lambda: runs.cpu_time(lab, domain) > 10**8)
    dumped = dump_core(lab, domain, tmp_path, "--elf", guests.build("pv-dumpable"))
    assert re.search(r"vCPU 0: busy.*serve.*guest_main.*thread_starter", dumped, re.DOTALL)


def test_a_triple_fault(lab):
    dumped = lab.run("unikprof-agent", "dump", "-D", die(lab, "c-triple-fault").name).stdout
    assert re.search(r"rebooted on a triple fault.*#0 .* read_wild", dumped, re.DOTALL)


@pytest.mark.parametrize("guest", ["c-deep", "pv-split"])
def test_a_running_guests_stack_is_in_its_copy(lab, guest):
    domain = lab.create_guest(guest)
    assert "serve" in lab.run("python3", "-c", _TAKE, domain.name).stdout.split()
    assert not domain.is_paused()


def test_a_recording_ends_with_the_uncaught_exception(lab):
    domain = lab.create_guest("ocaml5-uncaught", paused=True, on_crash="preserve")
    agent = runs.start(lab, domain)
    domain.unpause()
    agent.finish()
    [death] = runs.report(lab)["deaths"]
    assert death["cause"] == "an uncaught exception (Uncaught.Corrupt_index)"
    assert death["backtrace"][0]["function"] == "Uncaught.check_index"


def test_a_recording_has_the_memory_of_an_ocaml_guest(lab):
    def has_collected(report):
        return any(each["per_second"]["minor_collections"] for each in report["memory"])

    runs.record(lab, lab.create_guest("ocaml4-split"), until=has_collected)
    first, last = runs.report(lab)["memory"][0]["readings"]
    assert 0 < last["ocaml_heap"] < last["c_heap"] < last["size"] <= 65 << 20
    assert last["minor_words"] > first["minor_words"]
