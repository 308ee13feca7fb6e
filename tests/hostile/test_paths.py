"""As root: planted links, other users' caches, and paths that a guest chose."""

import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from agent.base.errors import AgentError
from agent.base.files import create_private
from agent.base.folders import make_exclusive
from agent.service.store import Store
from sim.host import SimulatedHost
from symbolize.image import open_image
from tests import guests
from tests.agent.recordings import make_recording
from tests.agent.targets.xen.test_simulated import create

STRANGER = 4242
_listeners = []
sys.addaudithook(lambda event, details: event == "open" and [f(details[0]) for f in _listeners])


@pytest.fixture
def opened():
    """Every path that this process opens."""
    paths = []
    _listeners.append(lambda path: paths.append(str(path)))
    yield paths
    _listeners.clear()


@pytest.fixture
def give_away(monkeypatch):
    """Makes us root and the owner of every file, but for those that are given to a stranger."""
    theirs, fstat = set(), os.fstat

    def disguised(descriptor):
        fields = list(status := fstat(descriptor))
        fields[4:6] = STRANGER if status.st_ino in theirs else 0, STRANGER
        return os.stat_result(fields, {"st_mtime_ns": status.st_mtime_ns})

    monkeypatch.setattr(os, "fstat", disguised)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(os, "fchown", lambda *_: None)
    monkeypatch.delenv("SUDO_UID", raising=False)
    return lambda path: theirs.add(path.lstat().st_ino)


@pytest.fixture
def planted(tmp_path, give_away):
    """A stranger's link to a folder, which must stay empty."""
    (tmp_path / "victim").mkdir()
    (tmp_path / "planted").symlink_to("victim")
    give_away(tmp_path / "planted")
    yield tmp_path / "planted"
    assert not list((tmp_path / "victim").iterdir())


@pytest.fixture
def recording(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("SUDO_UID", raising=False)
    (tmp_path / "in.unikprof").write_bytes(make_recording(["main;work"]))
    return tmp_path / "in.unikprof"


def test_a_link_in_an_outputs_place_is_replaced(agent, recording, planted):
    Path("out.html").symlink_to("victim/file")
    assert agent("report", recording, "-o", "out.html").status == 0
    assert not Path("out.html").is_symlink()


@pytest.mark.parametrize("folder", ["planted", "ours", "victim/../planted"])
def test_a_strangers_link_on_the_way_to_an_output_is_refused(agent, recording, planted, folder):
    Path("ours").symlink_to(planted)
    result = agent("report", recording, "-o", f"{folder}/out.html")
    assert "planted is another user's link" in result.errors


def test_the_sudo_users_own_link_is_followed(tmp_path, give_away, monkeypatch):
    (tmp_path / "link").symlink_to(tmp_path)
    give_away(tmp_path / "link")
    monkeypatch.setenv("SUDO_UID", str(STRANGER))
    create_private(tmp_path / "link/link/out").close()
    assert (tmp_path / "out").is_file()


def test_a_loop_of_links_is_an_error(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(AgentError, match="Too many levels"):
        create_private(tmp_path / "loop/out")


def test_perfs_images_are_not_kept_behind_a_strangers_link(agent, recording, planted, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(planted))
    assert "another user's link" in agent("report", recording, "-o", "out.data").errors


def test_a_kept_image_that_was_changed_is_written_again(agent, recording):
    agent("report", recording, "-o", "out.data")
    kept = {path: path.read_bytes() for path in Path("cache").rglob("*") if path.is_file()}
    for path, content in kept.items():
        path.write_bytes(bytes(len(content)))
    agent("report", recording, "-o", "out.data")
    assert kept
    assert {path: path.read_bytes() for path in kept} == kept


@pytest.mark.parametrize(
    ("mode", "strangers", "below", "refused"),
    [
        (0o755, False, "a/b", False),
        (0o1777, False, "a", False),
        (0o1777, False, ".", True),
        (0o777, False, "a", True),
        (0o775, False, "a", True),
        (0o755, True, "a", True),
    ],
)
def test_a_folder_that_others_can_change(tmp_path, give_away, mode, strangers, below, refused):
    tmp_path.chmod(mode)
    if strangers:
        give_away(tmp_path)
    if refused:
        with pytest.raises(PermissionError, match="other user"):
            make_exclusive(tmp_path / below, 0o700)
        assert not list(tmp_path.iterdir())
    else:
        make_exclusive(tmp_path / below, 0o700)
        assert (tmp_path / below).stat().st_mode & 0o777 == 0o700


def test_the_daemon_stores_nothing_behind_a_strangers_link(planted):
    with pytest.raises(AgentError, match="another user's link"):
        Store(planted / "windows")


def test_a_debuglink_chooses_no_folder(tmp_path, opened):
    link, image = tmp_path / "link", tmp_path / "images/guest.xen"
    image.parent.mkdir()
    for name in (b"../bait/x.debug", bytes(tmp_path / "bait/x.debug")):
        link.write_bytes(name + bytes(4 - len(name) % 4) + struct.pack("<I", 0))
        options = ("--strip-all", "--add-section", f".gnu_debuglink={link}")
        subprocess.run(["objcopy", *options, guests.build("c-split"), image], check=True)
        open_image(image).symbols.find("serve")
    assert str(tmp_path / "images/x.debug") in opened
    assert not [path for path in opened if "bait" in path]


def test_source_files_that_dwarf_names_are_not_opened(agent, recording, opened):
    assert agent("--simulate", "-d", "0.05", "-o", "run.unikprof").status == 0
    assert "server.c" in agent("report", "run.unikprof", "--by", "line").output
    for output in ("out.html", "out.data", "out.tar.gz", "out.pb.gz"):
        assert agent("report", "run.unikprof", "--lines", "-o", output).status == 0
    assert not [path for path in opened if path.endswith((".c", ".h", ".S"))]


def test_a_domains_name_and_keys_are_not_opened(agent, recording, tmp_path, monkeypatch, opened):
    bait, host = tmp_path / "bait", SimulatedHost(0)
    bait.write_bytes(guests.build("pv-framepointer").read_bytes())
    domain = create(host, "pv-framepointer", str(bait))
    host.xl.store.remove(domain)
    for key in ("name", "vm", "kernel", "image/kernel"):
        host.xl.store.write(f"/local/domain/{domain.id}/{key}", bytes(bait))
    monkeypatch.setattr("sim.open_host", lambda *_, **__: host)
    monkeypatch.setattr("sim.DEFAULT_DOMAIN", str(domain.id))
    opened.clear()
    assert agent("--simulate", "-d", "0.05", "-o", "run.unikprof").status == 0
    assert agent("report", "run.unikprof", "-o", "out.data").status == 0
    assert str(bait) not in opened
