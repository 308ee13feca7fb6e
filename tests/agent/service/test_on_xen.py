"""The service on real Xen, under real systemd."""

import io
import json
import tarfile

import pytest

from agent.profile.load import load_profile
from tests import guests
from tests.agent.service import soak
from tests.agent.service.dom0 import DIRECTORY, Service

_CLAIMS = "ls /run/unikprof"
# By a relative path, as in the file that Mirage writes, and from a private folder.
_BOOT_FROM_HOME = """
cd /guests && sed -i s,/guests/,, xl.cfg && mv c-deep.xen xl.cfg /home/user && cd /home/user &&
chown -R user . && chmod 700 . && xl create -qp xl.cfg
"""


def stored(lab, name):
    archive = lab.run("tar", "-c", "-C", DIRECTORY, ".", text=False).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        windows = [file for file in files if f"/{name}." in file.name]
        return load_profile([io.BytesIO(files.extractfile(file).read()) for file in windows])


def function_names(profile):
    return {location.name for location in profile.locations}


def test_it_stores_a_guests_profile_from_inside_its_sandbox(lab):
    guest = lab.create_guest("c-split")
    with Service(lab, 'domains = ["c-*"]\nbudget = "off"') as service:
        service.systemctl("start")
        service.wait_for_status("Profiling 1 guest")
        service.wait_until(lambda: service.metrics()("samples_total", domain="c-split") > 150)
        service.systemctl("stop")
        assert (service.show("Result"), service.show("NRestarts")) == ("success", "0")
        assert (lab.shell(_CLAIMS).stdout, guest.is_paused()) == ("", False)
        assert function_names(stored(lab, "c-split")) >= set(guests.GUESTS["c-split"].split)


@pytest.mark.xen("4.20")
def test_start_reload_and_stop(lab):
    lab.create_guest("c-deep", "deep").destroy()
    lab.shell(_BOOT_FROM_HOME)
    busy = lab.create_guest("c-split")
    with Service(lab, 'domains = ["c-*"]\nwindow = "2s"\nfreq = 999') as service:
        service.systemctl("start")
        service.wait_for_status("Profiling 1 guest; slowed by the budget: c-split")
        assert "over its budget of 2%" in service.journal("-p", "warning")
        (sampler,) = service.samplers()
        assert "SCHED_FIFO" in lab.run("chrt", "-p", sampler).stdout
        assert service.get("/debug/pprof/profile?domain=c-split&seconds=2")[:2] == b"\x1f\x8b"

        lab.run("xl", "unpause", "deep")
        service.configure("frek = 1")
        assert service.systemctl("reload", check=False).returncode != 0
        service.configure('domains = ["c-*", "deep"]\nfreq = 49\nbudget = "off"')
        service.systemctl("reload")
        service.wait_for_status("Profiling 2 guests")
        assert sampler in service.samplers()

        lab.run("kill", "-KILL", sampler)
        service.wait_until(lambda: service.metrics()("sampler_restarts_total", domain="c-split"))
        service.wait_until(lambda: service.metrics()("samples_total", domain="deep") > 50)
        service.systemctl("stop")
        assert (service.show("Result"), service.show("NRestarts")) == ("success", "0")
        assert "with /home/user/c-deep.xen" in service.journal()
        assert (lab.shell(_CLAIMS).stdout, busy.is_paused()) == ("", False)
        profile = stored(lab, "c-split")
        assert function_names(profile) >= set(guests.GUESTS["c-split"].split)
        assert not any(run.damage for run in profile.runs)


@pytest.mark.long
@pytest.mark.xen("4.17")
def test_the_watchdog_and_a_kill_of_every_process_leave_no_guest_paused(lab):
    busy, held = lab.create_guest("c-split"), lab.create_guest("c-light")
    held.pause()
    config = 'domains = ["c-*"]\nfreq = 9\nbudget = "off"\n[domain."c-split"]\nfreq = 199'
    with Service(lab, config, "RestartSec=0") as service:
        service.systemctl("start")
        service.wait_for_status("Profiling 2 guests")
        lab.run("kill", "-STOP", service.show("MainPID"))
        service.wait_until(lambda: service.show("NRestarts") == "1")
        assert "Watchdog timeout" in service.journal()
        service.wait_for_status("Profiling 2 guests")
        service.wait_until(lambda: service.metrics()("samples_total", domain="c-split"))

        service.configure('domains = ["c-*"]\nfreq = 1')
        stopped = lab.run(
            "python3", "-m", "tests.agent.targets.xen.kills", "c-split", "stop-holder"
        )
        assert (json.loads(stopped.stdout), busy.is_paused()) == ({"stopped": 3}, True)
        service.systemctl("kill", "-s", "KILL")
        service.wait_until(lambda: service.show("NRestarts") == "2")
        service.systemctl("stop")
        assert "Released 'c-split'" in service.journal()
        assert (busy.is_paused(), held.is_paused()) == (False, True)
        assert lab.shell(_CLAIMS).stdout == ""


@pytest.mark.xen("4.20")
def test_eight_guests_at_once_and_a_full_disk(lab):
    for number in range(8):
        lab.create_guest("c-light", f"guest-{number}")
    lab.shell(f"mkdir -p {DIRECTORY} && mount -t tmpfs -o size=1m,mode=700 tmpfs {DIRECTORY}")
    with Service(lab, 'domains = ["guest-*"]\nwindow = "2s"\nfreq = 19') as service:
        service.systemctl("start")
        service.wait_for_status("Profiling 8 guests")
        lab.shell(f"cat /dev/zero > {DIRECTORY}/filler", check=False)
        service.wait_until(lambda: "cannot write windows" in service.show("StatusText"))
        lab.run("rm", f"{DIRECTORY}/filler")
        service.wait_until(lambda: "being stored" in service.journal())
        assert "No space left on device" in service.journal()
        names = [f"guest-{number}" for number in range(8)]
        before = service.metrics()

        def all_sampled_again():
            now = service.metrics()
            return all(
                now("samples_total", domain=n) > before("samples_total", domain=n) for n in names
            )

        service.wait_until(all_sampled_again)
        assert service.metrics()("write_errors_total") > 0
        service.systemctl("stop")
        assert all("guest_main" in function_names(stored(lab, name)) for name in names)
        assert not any(set(domain.state) & set("pd") for domain in lab.domains())


@pytest.mark.long
@pytest.mark.xen("4.17")
def test_guests_that_come_and_go_leave_nothing_behind(lab):
    """`python -m tests.benchmarks.service soak` does 50 cycles."""
    with Service(lab, soak.CONFIG) as service:
        service.systemctl("start")
        before, after = soak.soak(service, 3)
        assert (after.claims, after.children) == (0, 0)
        assert (after.descriptors, after.xen_mappings) == (before.descriptors, before.xen_mappings)
        assert service.metrics()("failures_total") == 0


@pytest.mark.long
@pytest.mark.xen("4.17")
def test_events_in_the_sandbox_with_a_guest_that_comes_and_goes(lab):
    lab.create_guest("c-split")
    with Service(lab, 'domains = ["c-*"]\nevents = ["cycles"]') as service:
        service.systemctl("start")
        service.wait_until(lambda: service.metrics()("cpu_seconds_total"))
        visitor = lab.create_guest("c-idle")
        service.wait_until(lambda: "Profiling 'c-idle'" in service.journal())
        visitor.destroy()
        visitor.wait_until_gone()
        service.wait_for_status("Profiling 1 guest")

        def sampled():
            # The emulated CPU has no counters, but Xen takes any NMI for an overflow.
            lab.inject_nmi()
            return service.metrics()("samples_total", domain="c-split") >= 5

        service.wait_until(sampled)
        metrics = service.metrics()
        assert metrics("xenoprof_restarts_total") == 2
        assert metrics("gap_seconds_total", domain="c-split") > 0
        service.systemctl("stop")
        assert lab.shell(_CLAIMS).stdout == ""
        assert function_names(stored(lab, "c-split")) & set(guests.GUESTS["c-split"].split)
