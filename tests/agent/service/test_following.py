"""Guests come and go, and the daemon keeps up."""

import shutil
from itertools import pairwise

import psutil
import pytest

from agent.base.units import MILLISECOND, SECOND
from agent.profile.load import load_profile
from agent.recording.outline import outlines
from hypercall.xentrace_records import Runstate
from sim.toolstack import STAND_IN
from tests import guests
from tests.agent.rows import rows_of


def functions(profile):
    return {location.name for location in profile.locations}


def test_only_named_guests_are_touched(harness):
    web, other = harness.create("mirage-web"), harness.create("other")
    harness.start(domains='["mirage-*", "Domain-0"]')
    harness.run(1)
    assert harness.profiled() == {"mirage-web": web.id}
    assert web.pauses > 0
    assert other.pauses == 0


def test_a_name_that_fits_no_guest_is_logged_at_the_start_and_at_a_reload(harness, caplog):
    harness.create("web")
    harness.start(domains='["w*", "firewal", "dns-*"]')
    harness.run(6)
    harness.reload(domains='["web", "firewall"]')
    harness.run(1)
    assert [line for line in caplog.messages if "No guest" in line] == [
        "No guest is named 'firewal' or 'dns-*' yet",
        "No guest is named 'firewall' yet",
    ]


def test_windows_tile_the_run_and_add_up_to_the_guests_time(harness):
    web = harness.create("web")
    harness.start('window = "2s"')
    harness.run(1)
    harness.run(6)
    harness.stop()
    windows = [outlines(path)[0] for path in harness.windows()]
    assert [round((w.ended - w.started) / SECOND) for w in windows] == [2, 2, 2, 1]
    for path in harness.windows():
        alone = load_profile([path])
        assert 0 <= alone.samples.times[0] - alone.header.started < 20 * MILLISECOND
        assert alone.samples.times[-1] <= alone.header.started + alone.tally.duration
    assert all(one.ended <= next_one.started for one, next_one in pairwise(windows))
    weights = sum(row.weight for row in rows_of(harness.profile()))
    assert weights == pytest.approx(web.cpu_time(harness.host.now()), rel=0.02)


def test_cpu_time_that_steps_back_is_not_taken_for_a_reboot(harness, caplog):
    web = harness.create("web")
    harness.start()
    harness.xl.pause(web)
    harness.run(1)
    web.vcpus[0].times[Runstate.RUNNING] -= 20_000
    harness.run(6)
    assert harness.profiled() == {"web": web.id}
    assert "Stopped profiling" not in caplog.text


def test_a_guest_is_picked_up_within_a_second_of_its_start(harness):
    harness.start()
    harness.run(1)
    web = harness.create("web", built=False)
    harness.run(1)
    assert harness.profiled() == {"web": web.id}


@pytest.mark.parametrize("end", ["shut_down", "crash", "destroy"])
def test_a_guest_that_ends_leaves_a_whole_window_and_no_zombie(harness, end):
    web, dns = harness.create("web"), harness.create("dns")
    harness.start()
    harness.run(1)
    getattr(harness.xl, end)(web)
    harness.run(1)
    assert set(harness.xl.domains) == {0, dns.id}
    assert harness.profiled() == {"dns": dns.id}
    assert [bool(outlines(path)[0].ended) for path in harness.windows("web")] == [True]
    assert harness.metrics()("profiled", domain="web") == 0


def test_a_reboot_with_a_new_image_gets_the_new_names(harness):
    elf = shutil.copy(STAND_IN, harness.folder / "web.xen")
    web = harness.create("web", elf, head_start=50_000)
    harness.start('[domain.web]\nelf = "web.xen"')
    harness.run(1)
    shutil.copy(guests.build("c-split"), elf)
    harness.xl.reboot(web)
    harness.run(3)
    harness.stop()
    before, after = (functions(load_profile([path])) for path in harness.windows())
    assert "guest_main" in after
    assert "Lwt.callback" in before - after


def test_an_id_that_is_used_again_is_another_guest(harness):
    web = harness.create("web")
    harness.start()
    harness.run(1)
    harness.xl.destroy(web)
    harness.run(0.5)
    harness.xl.next_id = web.id
    harness.create("dns", guests.build("c-split"))
    harness.run(2)
    assert harness.profiled() == {"dns": web.id}
    harness.stop()
    assert "guest_main" in functions(harness.profile("dns")) - functions(harness.profile("web"))


def test_an_unnamed_guest_that_takes_over_an_id_between_two_ticks_is_never_paused(harness):
    web = harness.create("web", guests.build("c-idle"))
    harness.start("freq = 1", domains='["web"]')
    harness.run(12)
    harness.daemon.watcher.source.collect()
    harness.xl.destroy(web)
    harness.xl.next_id = web.id
    other = harness.create("other")
    harness.run(3)
    assert other.id == web.id
    assert (harness.profiled(), other.pauses) == ({}, 0)


def test_migration_renames_a_guest_on_arrival_and_suspends_it_on_leaving(harness):
    web = harness.create("web--incoming")
    harness.start(domains='["web"]')
    harness.run(1)
    assert harness.profiled() == {}
    harness.xl.store.write(f"/local/domain/{web.id}/name", b"web")
    harness.run(6)
    assert harness.profiled() == {"web": web.id}
    harness.xl.shut_down(web, "suspend")
    harness.run(1)
    assert (harness.profiled(), set(harness.xl.domains)) == ({}, {0})


def test_a_bad_guest_is_reported_once_and_stops_no_other(harness, caplog):
    harness.create("old", guests.build("c-32bit"))
    web = harness.create("web")
    harness.start()
    harness.run(8)
    assert harness.profiled() == {"web": web.id}
    assert caplog.text.count("Cannot profile 'old'") == 1
    assert "32-bit" in caplog.text
    assert harness.metrics()("failures_total", domain="old") > 1


def test_a_failure_while_sampling_ends_one_guest_which_is_tried_again(harness, monkeypatch):
    harness.create("web"), harness.create("dns")
    harness.start()
    harness.run(1)
    web, dns = harness.daemon.watcher.guests
    monkeypatch.setattr(web, "add", lambda batch: 1 / 0)
    harness.run(3)
    assert web not in harness.daemon.watcher.guests
    assert dns in harness.daemon.watcher.guests
    assert set(harness.profiled()) == {"web", "dns"}
    assert harness.metrics()("failures_total") == 1


def test_a_configured_image_that_is_not_running_is_never_used(harness, caplog):
    harness.create("web")
    harness.start(f'[domain.web]\nelf = "{guests.build("c-split")}"')
    harness.run(1)
    harness.stop()
    assert "is not running this image" in caplog.text
    assert "is not running this image" in harness.profile().notes[0]
    assert "Lwt.callback" in functions(harness.profile())


def test_an_operators_pause_outlasts_the_daemon(harness):
    web = harness.create("web")
    harness.start()
    harness.run(1)
    harness.xl.pause(web)
    harness.run(1)
    harness.stop()
    assert web.pause_count == 1


@pytest.mark.parametrize("name", ["../../escape", ".hidden", "a\nb\udcff", "x" * 1000])
def test_a_hostile_name_stays_in_the_directory(harness, name):
    harness.create(name)
    harness.start()
    harness.run(1)
    assert harness.metrics()("samples_total") > 0
    harness.stop()
    (window,) = harness.folder.rglob("*.unikprof")
    assert window.parent.parent == harness.directory
    assert window.name.isprintable()
    assert not window.name.startswith(".")


def test_totals_of_guests_long_gone_are_forgotten(harness):
    web = harness.create("web")
    harness.start()
    harness.run(1)
    harness.xl.destroy(web)
    harness.run(610)
    assert 'domain="web"' not in harness.metrics().text


def test_a_guest_that_is_gone_leaves_no_file_open(harness, caplog):
    # A captured log record would keep the guest.
    caplog.set_level("WARNING", "agent")
    harness.start()
    harness.run(1)
    web = harness.create("web", shutil.copy(STAND_IN, harness.folder / "web.xen"))
    harness.run(2)
    harness.xl.destroy(web)
    harness.run(1.5)
    assert not [f for f in psutil.Process().open_files() if str(harness.folder) in f.path]
