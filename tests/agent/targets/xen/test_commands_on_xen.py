"""The commands, as a user types them in dom0."""

import re

import pytest

from tests import guests
from tests.agent.targets.xen import runs
from tests.waiting import wait_until

AS_USER = ("setpriv", "--reuid=1000", "--regid=1000", "--clear-groups")


def test_the_main_job(lab):
    domain = lab.create_guest("ocaml5-split", "mirage-web")
    lab.shell("echo mine > mirage-web.html")
    sudo = {"SUDO_UID": "1000", "SUDO_GID": "1001"}
    result = lab.run(
        *runs.command(domain, "--freq", 999, "-d", "2s", output=None), env=sudo, fresh=True
    )
    assert "Stdlib.Map.add" in lab.read("/work/mirage-web-2.html").decode()
    # On a loaded host some ticks find the guest waiting, and the two rates then differ.
    rates = r"samples at \d+ Hz( \(ticks at \d+ Hz\))?"
    assert re.search(rates + r", paused .*\nCPU time .* idle", result.stdout)
    assert "Flame graph: mirage-web-2.html" in result.stderr
    assert lab.read("/work/mirage-web.html") == b"mine\n"
    owners = lab.shell("stat -c '%a %u %g' mirage-web-2.html mirage-web-2.unikprof").stdout
    assert owners == "600 1000 1001\n" * 2


@pytest.mark.long
@pytest.mark.xen("4.17")
def test_a_rate_that_holds_the_guest_too_long_gets_a_warning(lab):
    domain = lab.create_guest("c-deep")
    said = lab.run("unikprof-agent", "--domain", domain.id, "-F", 10000, "-d", 1).stderr
    assert int(re.search(r"Warning: sampling held .* Try --freq (\d+)", said)[1]) < 10000


@pytest.mark.xen("4.20")
def test_wait_catches_a_guest_that_starts_later(lab):
    agent = lab.start(
        "unikprof-agent", "-D", "c-poweroff", "--wait", "-F", 999, "-o", runs.RECORDING
    )
    agent.wait_for_output("Waiting for 'c-poweroff'")
    lab.create_guest("c-poweroff")
    assert "has shut down" in agent.finish().stderr
    assert runs.shares(runs.report(lab), ["serve"])["serve"] > 0.8


@pytest.mark.long
@pytest.mark.xen("4.17")
def test_a_relative_kernel_is_found(lab):
    lab.put(guests.build("c-split"), "/guests/web.xen")
    config = b'name="web"\ntype="pvh"\nmemory=16\nvcpus=1\ncpus="1"\nkernel="web.xen"\n'
    lab.shell("cd /guests && cat > web.cfg && xl create -q web.cfg", stdin=config)
    assert "/guests/web.xen" in lab.run("unikprof-agent", "list").stdout
    result = lab.run("unikprof-agent", "--domain", "web", "-d", 1)
    assert "compress" in result.stdout
    assert "Warning: " not in result.stderr.partition("Recording:")[0]


@pytest.mark.long
def test_list_doctor_dump_and_top(lab):
    lab.create_guest("c-smp", cpus="1")
    idle = lab.create_guest("c-idle")
    wait_until(lambda: idle.status().state == "b")
    listed = lab.run("unikprof-agent", "list").stdout
    assert re.search(r"c-idle +HVM/PVH +1 +16 MiB +blocked +/guests/c-idle.xen", listed)
    findings = lab.run("unikprof-agent", "doctor").stdout
    assert f"ok    Xen: {lab.version}." in findings
    assert "ok    Guest 'c-smp': runs /guests/c-smp.xen" in findings
    dumped = lab.run("unikprof-agent", "dump", "-D", "c-smp", "-D", "c-idle").stdout
    assert re.search(r"vCPU 0: busy.*serve.*vCPU 1: busy.*second_main", dumped, re.DOTALL)
    assert re.search(r"c-idle .*\n\nvCPU 0: idle\n +#0 .* guest_main", dumped)
    assert "housekeeping" in lab.run("unikprof-agent", "top", "-D", "c-smp", "-d", 1).stdout


@pytest.mark.long
@pytest.mark.xen("4.17")
def test_dump_leaves_an_operators_pause(lab):
    domain = lab.create_guest("c-split")
    domain.pause()
    assert "serve" in lab.run("unikprof-agent", "dump", "-D", domain.id).stdout
    assert domain.is_paused()


@pytest.mark.xen("4.20")
@pytest.mark.parametrize(
    ("prefix", "arguments", "words"),
    [
        (AS_USER, "--domain c-32bit", "needs root. Run this with sudo"),
        ((), "--domain nope", "no domain 'nope'. The guests here are: c-32bit"),
        ((), "--domain 0", "dom0, which cannot pause itself"),
        ((), "--domain c-32bit", "32-bit guest"),
    ],
    ids=["not root", "no such domain", "dom0", "32-bit"],
)
def test_refusals_are_one_message(lab, prefix, arguments, words):
    lab.create_guest("c-32bit")
    result = lab.run(*prefix, "unikprof-agent", *arguments.split(), check=False)
    assert result.returncode == 1
    assert words in result.stderr
    assert result.stderr.count("\n") == 1
    assert lab.run("ls").stdout == ""
