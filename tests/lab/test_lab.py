"""The harness does what the other lab tests rely on."""

import json
import random
import signal

import pytest

from tests import guests
from tests.lab.errors import LabError
from tests.lab.floor import install_floor


def test_dom0_runs_the_asked_xen_under_systemd(lab):
    script = "cd /sys/hypervisor/version; echo $(cat major).$(cat minor); nproc; cat /proc/1/comm"
    assert lab.shell(script).stdout.split() == [lab.version, "1", "systemd"]


@pytest.mark.xen("4.17")
def test_a_command_has_its_own_streams_and_exit_code(lab):
    data = random.Random(0).randbytes(300_000)
    done = lab.shell("cat; echo oops >&2; exit 3", stdin=data, check=False, text=False)
    assert (done.stdout, done.stderr, done.returncode) == (data, b"oops\n", 3)


@pytest.mark.xen("4.17")
def test_failures_raise_with_their_cause(lab):
    with pytest.raises(LabError, match=r"exited with 1\nwhy"):
        lab.shell("echo why; false")
    with pytest.raises(LabError, match="No such file"):
        lab.run("no-such-program")
    with pytest.raises(LabError, match="did not finish"):
        lab.run("sleep", 1000, timeout=0.2)


@pytest.mark.xen("4.17")
def test_commands_run_side_by_side_and_take_signals(lab):
    waiter = lab.start("sh", "-c", "echo ready; exec sleep 1000")
    waiter.wait_for_output("ready")
    lab.run("test", "-d", f"/proc/{waiter.pid}")
    waiter.send_signal(signal.SIGTERM)
    assert waiter.wait() == -signal.SIGTERM


@pytest.mark.xen("4.17")
def test_files_go_both_ways(lab, tmp_path):
    (tmp_path / "sent").write_bytes(b"\0\xff")
    assert lab.read(lab.put(tmp_path / "sent", "/work/copy")) == b"\0\xff"


@pytest.mark.long
@pytest.mark.xen("4.17")
def test_clean_up_leaves_nothing_behind(lab):
    guest = lab.create_guest("c-idle", paused=True)
    assert guest.is_paused()
    sleeper = lab.start("sleep", 1000)
    lab.run("touch", "litter")
    lab.clean_up()
    assert lab.domains() == []
    assert lab.run("ls").stdout == ""
    lab.shell(f"while [ -d /proc/{sleeper.pid} ]; do sleep 0.1; done")


def test_the_product_and_the_guests_are_there_without_a_compiler(lab):
    image = guests.build("c-split")
    code = "import hypercall.transport, tests.guests as g; print(g.build('c-split').stat().st_size)"
    assert int(lab.run("python3", "-c", code).stdout) == image.stat().st_size
    assert lab.shell("command -v unikprof-agent && ! command -v gcc").stdout


@pytest.mark.xen("4.17")
def test_qmp_answers_and_refuses(lab):
    assert lab.version == "4.17"
    assert len(lab.qmp("query-cpus-fast")) == 3
    with pytest.raises(LabError, match="refused"):
        lab.qmp("no-such-command")


@pytest.mark.long
@pytest.mark.xen("4.17")
@pytest.mark.parametrize(("name", "state"), [("c-poweroff", "s"), ("c-crash", "sc")])
def test_guests_end_as_their_names_say(lab, name, state):
    guest = lab.create_guest(name, on_poweroff="preserve", on_crash="preserve")
    lab.shell(f"until xl list {guest.id} | grep -qE ' [rbp-]{{3}}s'; do sleep 0.2; done")
    assert guest.status().state.endswith(state)


@pytest.mark.long
@pytest.mark.xen("4.17")
def test_the_floor_samples_a_guest_and_leaves_it_running(lab):
    guest = lab.create_guest("c-deep")
    figures = json.loads(lab.run(install_floor(lab), guest.id, 100, 0.5).stdout)
    assert 0 < figures["samples"] <= 51
    assert 0 < figures["cpu_ns"] < figures["wall_ns"]
    assert not guest.is_paused()
