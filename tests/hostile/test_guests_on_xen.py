"""Guests that misbehave, on real Xen. The guest and the agent both come through unharmed."""

import io
import os
import signal
import time

import pytest

from agent.profile.load import load_profile
from agent.recording.recorder import MAX_NODES
from tests.agent.targets.xen import runs
from tests.hostile.texts import NAMES, assert_inert

UNREADABLE = "[truncated: unreadable stack]"

_UNTIL_LARGE = "until [ $(stat -c %s $0) -gt 300000 ]; do sleep 0.5; done"
_PEAK_KIB = """
for pid in $0 $(cat /proc/$0/task/*/children); do awk '/VmHWM/ { print $2 }' /proc/$pid/status; done
"""


def record(lab, guest, *functions, samples=500, frequency=499):
    """Records until the functions have appeared. Returns the agent's output and all functions."""
    checks = runs.has_samples(samples), runs.has_functions(functions)
    done = runs.record(lab, guest, "-F", frequency, until=lambda r: all(c(r) for c in checks))
    assert "Traceback" not in done.stderr
    assert_unharmed(guest)
    return done, runs.functions(runs.report(lab))


def assert_unharmed(guest):
    status = guest.status()
    assert status, "the guest is gone"
    assert status.state in ("r", "")


@pytest.mark.long
def test_wild_registers_stacks_and_page_tables(lab):
    guest = lab.create_guest("hostile-wild")
    record(lab, guest, "spin_with", UNREADABLE)
    guest.destroy()
    guest.wait_until_gone()


@pytest.mark.xen("4.20")
def test_a_stack_that_is_ballooned_out_while_it_is_mapped(lab):
    _, names = record(lab, lab.create_guest("hostile-balloon"), UNREADABLE)
    assert any(name.startswith("decoy") for name in names)


@pytest.mark.xen("4.20")
def test_a_guest_that_rewrites_its_text_is_not_named_from_the_file(lab):
    done, names = record(lab, lab.create_guest("hostile-rewrite"))
    assert "differs from the guest's code" in done.stderr
    assert names
    assert not any(name.startswith("decoy") for name in names)


@pytest.mark.long
@pytest.mark.xen("4.17")
def test_endlessly_new_stacks_leave_both_processes_small(lab):
    guest = lab.create_guest("hostile-endless")
    agent = runs.start(lab, guest, "-F", 299, fresh=True)
    lab.run("sh", "-c", _UNTIL_LARGE, runs.RECORDING)
    peaks = [int(kib) << 10 for kib in lab.run("sh", "-c", _PEAK_KIB, agent.pid).stdout.split()]
    # The summary of so many frames takes long under emulation, and is tested in the simulator.
    agent.send_signal(signal.SIGKILL)
    agent.wait()
    time.sleep(1)
    assert_unharmed(guest)
    assert len(peaks) == 2
    assert max(peaks) < 128 << 20
    assert load_profile([io.BytesIO(lab.read(runs.RECORDING))]).stacks.size > MAX_NODES // 2


@pytest.mark.long
@pytest.mark.xen("4.17")
def test_wild_pointers_do_not_drain_a_populate_on_demand_guest(lab):
    guest = lab.create_guest("hostile-on-demand", maxmem=256)
    lab.run("xl", "debug-keys", "q")
    assert "PoD entries=" in lab.run("xl", "dmesg", "-c").stdout
    record(lab, guest, UNREADABLE, samples=3500, frequency=999)


@pytest.mark.long
@pytest.mark.xen("4.17")
def test_hostile_xenstore_keys_stay_text_and_name_no_file(lab):
    guest = lab.create_guest("c-split")
    home = f"/local/domain/{guest.id}"
    name = "../" + "".join(NAMES[1:]).replace("\0", "")
    keys = {"name": name, "vm": "/bait", "image/kernel": "/work/bait", "kernel": "/work/bait"}
    for key, value in keys.items():
        lab.run("xenstore-write", f"{home}/{key}", os.fsencode(value).decode("latin-1"))
    lab.shell("mkdir inside")
    done = lab.run("unikprof-agent", "--domain", guest.id, "-d", 0.5, cwd="/work/inside")
    listing = lab.run("unikprof-agent", "list").stdout
    assert_inert(done.stdout + done.stderr + listing)
    assert len(listing.splitlines()) == 3
    assert guest.elf in listing
    assert "compress" in done.stdout
    assert lab.run("ls", "-A").stdout == "inside\n"
    lab.run("xenstore-write", f"{home}/name", guest.name)
    assert_unharmed(guest)
