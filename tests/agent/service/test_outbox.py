"""Windows that wait to be pushed outlive outages, restarts and moves."""

import errno
import os
import shutil
import time
from contextlib import closing, nullcontext

import pytest

from agent.profile.load import load_profile
from agent.service.push import parts, pusher
from agent.service.push.outbox import MAX_AGE
from agent.service.store import Store
from tests.agent.service.harness import no_room
from tests.agent.service.pushing import drain, outbox_files, push_config, pushing, start
from tests.sim.helpers import domain_named
from tests.waiting import wait_until


def busy_windows(harness):
    """The last of a guest's windows may be too short for a sample, and then it is not pushed."""
    return sum(bool(parts.parts_of(load_profile([path]), {})) for path in harness.windows())


def no_link(source, target):
    raise OSError(errno.EPERM, "Operation not permitted")


@pytest.mark.parametrize("link", [os.link, no_link])
def test_an_outage_a_restart_and_retention_together_lose_nothing(
    harness, server, monkeypatch, link
):
    monkeypatch.setattr(os, "link", link)
    harness.create("web")
    server.down = 503
    start(harness, server, top='keep = "1s"')
    harness.run(5)
    wait_until(lambda: len(server.requests) > 1)
    assert len(harness.windows()) < outbox_files(harness) == 5
    harness.stop()
    server.down = None
    start(harness, server)
    drain(harness)
    assert len({push.id for push in server.pushes}) == len(server.pushes) == 5
    assert [push.started for push in server.pushes] == sorted(p.started for p in server.pushes)


def link_within_a_file_system(source, target, link=os.link):
    if source.parents[1] != target.parents[1]:
        raise OSError(errno.EXDEV, "Invalid cross-device link")
    link(source, target)


@pytest.mark.parametrize("link", [os.link, link_within_a_file_system, no_link])
def test_waiting_windows_follow_a_new_directory_and_outlive_a_restart(
    harness, server, caplog, monkeypatch, link
):
    monkeypatch.setattr(os, "link", link)
    harness.create("web")
    server.down = 503
    start(harness, server)
    harness.run(2.5)
    wait_until(lambda: server.requests)
    harness.directory, old = harness.folder / "elsewhere", harness.directory
    harness.reload(push_config(server))
    harness.run(1)
    assert (outbox_files(harness), list(old.glob("outbox/*"))) == (4, [])
    wait_until(lambda: caplog.text.count("Cannot push") == 2)
    harness.stop()
    assert f"Left {outbox_files(harness)} windows in {harness.directory}/outbox" in caplog.text
    server.down = None
    start(harness, server)
    drain(harness)
    assert len({push.id for push in server.pushes}) == len(server.pushes) == 4


@pytest.mark.parametrize("room", [True, False])
def test_a_new_directory_during_a_request_neither_loses_nor_repeats_a_window(
    harness, server, monkeypatch, room
):
    monkeypatch.setattr(os, "link", link_within_a_file_system)
    harness.create("web")
    server.gate.clear()
    start(harness, server)
    harness.run(2)
    wait_until(lambda: server.requests)
    with nullcontext() if room else no_room(past=500):
        harness.reload(push_config(server, top='directory = "elsewhere"'))
    assert outbox_files(harness) == (0 if room else 2)
    server.gate.set()
    drain(harness)
    assert len({push.id for push in server.pushes}) == len(server.requests) == 2
    assert list(harness.folder.glob("*/outbox/*")) == []


def test_an_outbox_that_cannot_be_written_costs_no_window(harness, server):
    harness.create("web")
    start(harness, server)
    (harness.directory / "outbox").touch()
    harness.run(2)
    drain(harness)
    assert len(harness.windows()) == len(server.pushes) == 2


@pytest.mark.parametrize("link", [os.link, no_link])
def test_a_window_that_a_crash_cut_short_is_sent(harness, server, monkeypatch, link):
    monkeypatch.setattr(os, "link", link)
    harness.create("web")
    start(harness, server)
    harness.run(0.5)
    shutil.copytree(harness.directory, harness.folder / "crashed")
    with pushing(harness.folder / "crashed", server, {}, now=time.time_ns()) as (store, _):
        wait_until(lambda: not store.outbox)
    assert len(server.pushes) == 1


@pytest.mark.parametrize("days", [8, -8])
def test_windows_that_wait_through_a_step_of_the_clock_are_sent(harness, server, days, monkeypatch):
    monkeypatch.setattr(pusher, "_IDLE_SECONDS", 0.05)
    harness.create("web")
    server.down = 503
    start(harness, server)
    harness.run(2)
    harness.xl.destroy(domain_named(harness.host, "web"))
    harness.run(1)
    waiting = busy_windows(harness)
    harness.clock_error = days * 24 * MAX_AGE
    harness.run(1)
    server.down = None
    drain(harness)
    assert len(server.pushes) == waiting >= 2


def leave_windows_waiting(harness, server):
    """Returns how many, once the daemon has stopped and the server is back."""
    web = harness.create("web")
    server.down = 503
    start(harness, server)
    harness.run(2)
    wait_until(lambda: harness.daemon._pusher.warning.message)
    harness.stop()
    harness.xl.destroy(web)
    server.down = None
    return outbox_files(harness)


@pytest.mark.parametrize("read_only", [False, True])
def test_waiting_windows_follow_a_restart_into_a_new_directory(
    harness, server, monkeypatch, read_only
):
    waiting, old = leave_windows_waiting(harness, server), harness.directory
    busy = busy_windows(harness)

    def unlink(path, real=os.unlink):
        if read_only and path.is_relative_to(old):  # as under ProtectSystem=strict
            raise OSError(errno.EROFS, "Read-only file system")
        real(path)

    harness.directory = harness.folder / "elsewhere"
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", unlink)
        patch.setattr(os, "link", link_within_a_file_system)
        for _ in range(2):
            start(harness, server)
            drain(harness)
            harness.stop()
    assert len({push.id for push in server.pushes}) == len(server.pushes) == busy >= 2
    assert len(list(old.glob("outbox/*"))) == (waiting if read_only else 0)


@pytest.mark.parametrize("owner", ["a running daemon", "another configuration"])
def test_the_outbox_of_another_daemon_is_left_alone(harness, server, owner):
    waiting, old = leave_windows_waiting(harness, server), harness.directory
    harness.directory = harness.folder / "elsewhere"
    if owner == "another configuration":
        harness.config = harness.folder / "other.toml"
    with closing(Store(old)) if owner == "a running daemon" else nullcontext():
        start(harness, server)
    assert (outbox_files(harness), len(list(old.glob("outbox/*")))) == (0, waiting)
