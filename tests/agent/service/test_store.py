import errno
import os
import shutil
import stat
from contextlib import closing

import pytest

from agent.base.errors import AgentError
from agent.base.units import SECOND
from agent.recording import window_paths
from agent.recording.outline import outlines
from agent.service.retention import Retention
from agent.service.store import Store
from tests.agent.recordings import STARTED
from tests.agent.service.harness import no_room

HOUR, FOR_EVER = 3600 * SECOND, 10**18


def store(directory, started, name="web"):
    path = directory.joinpath(*window_paths.path_of(name, 7, started))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(os.urandom(8192))
    return path


def test_old_windows_go_with_their_folders(tmp_path):
    paths = [store(tmp_path, STARTED + n * HOUR // 2) for n in range(6)]
    Retention(tmp_path, ()).enforce(STARTED + 3 * HOUR, 3 * HOUR // 2, FOR_EVER)
    assert [path.exists() for path in paths] == [False] * 3 + [True] * 3
    assert len(list(tmp_path.iterdir())) == 2


def test_the_oldest_of_all_guests_go_first_and_an_open_one_never(tmp_path):
    paths = [store(tmp_path, STARTED + n * SECOND, "zyx"[n % 3]) for n in range(10)]
    in_use = [(paths[0].parent.name, paths[0].name)]
    Retention(tmp_path, in_use).enforce(STARTED, FOR_EVER, 4 * 8192 + 4000)
    assert [path.exists() for path in paths] == [True] + [False] * 5 + [True] * 4


def test_only_the_daemons_own_files_are_deleted(tmp_path):
    directory, outside = tmp_path / "store", tmp_path / "outside"
    directory.mkdir(), outside.mkdir()
    ours, elsewhere = store(directory, STARTED), store(outside, STARTED + HOUR)
    (directory / elsewhere.parent.name).symlink_to(elsewhere.parent)
    link = directory.joinpath(*window_paths.path_of("link", 1, STARTED))
    link.symlink_to(elsewhere)
    (directory / "2025-12-31T23Z").mkdir()
    copies = [
        shutil.copy(ours, target)
        for target in (
            directory,
            directory / "2025-12-31T23Z",
            ours.with_name("incident.unikprof"),
            ours.with_name(ours.name.replace("web", "web-copy")),
        )
    ]
    Retention(directory, ()).enforce(STARTED + 100 * HOUR, HOUR, 1)
    assert not ours.exists()
    assert all(os.path.lexists(path) for path in (*copies, link, elsewhere))


def test_a_window_that_cannot_be_deleted_shields_no_other(tmp_path, monkeypatch, caplog):
    paths = [store(tmp_path, STARTED + n * HOUR // 2) for n in range(4)]

    def unlink(path, real=os.unlink):
        if path == paths[0]:  # as after `chattr +i`
            raise OSError(errno.EPERM, "Operation not permitted")
        real(path)

    retention = Retention(tmp_path, ())
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", unlink)
        for hours in (5, 6):
            retention.enforce(STARTED + hours * HOUR, HOUR, FOR_EVER)
    assert [path.exists() for path in paths] == [True, False, False, False]
    assert (retention.deleted, retention.size) == (3, 8192)
    assert caplog.text.count("Cannot delete") == 1


def test_room_that_someone_else_made_is_noticed(tmp_path):
    paths = [store(tmp_path, STARTED + n * HOUR) for n in range(4)]
    retention = Retention(tmp_path, ())
    retention.enforce(STARTED, FOR_EVER, 4 * 8192)
    shutil.rmtree(paths[1].parent)
    new = store(tmp_path, STARTED + 4 * HOUR)
    retention.add(window_paths.WindowPath(new.parent.name, new.name), new.stat())
    retention.enforce(STARTED, FOR_EVER, 4 * 8192)
    assert (retention.deleted, retention.size) == (0, 4 * 8192)


def test_a_large_sweep_is_spread_over_turns(tmp_path):
    folder = store(tmp_path, STARTED).parent
    for n in range(1, 1000):
        (folder / window_paths.path_of("web", 7, STARTED + n * SECOND).file).touch()
    retention, turns = Retention(tmp_path, ()), 0
    while folder.exists():
        retention.enforce(STARTED + 2 * HOUR, HOUR, FOR_EVER)
        turns += 1
    assert (turns, retention.deleted) == (2, 1000)


def test_the_running_daemon_keeps_within_both_limits(harness):
    harness.create("web")
    harness.start('window = "500ms"\nmax_size = "40kB"')
    harness.run(12)
    assert 20_000 < sum(path.stat().st_blocks * 512 for path in harness.windows()) <= 40_000
    harness.reload('window = "500ms"\nkeep = "2s"')
    harness.run(1)
    assert 2 <= len(harness.windows()) <= 4


def test_windows_are_private(harness):
    harness.create("web")
    harness.start()
    harness.run(1)
    (window,) = harness.windows()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (window, *window.parents[:2])]
    assert modes == [0o600, 0o700, 0o700]


def test_a_full_disk_is_logged_and_counted_and_storing_resumes(harness, caplog):
    harness.create("web")
    harness.start('window = "2s"')
    harness.run(1)
    with no_room():
        harness.run(3)
    during = harness.metrics()
    harness.run(2)
    assert during("write_errors_total") == 6
    assert 280 < during("dropped_samples_total") < 310
    assert caplog.text.count("Cannot write to") == caplog.text.count("stored in") == 1
    assert [bool(outlines(path)[0].ended) for path in harness.windows()] == [False, True]
    assert round(harness.profile().tally.duration / SECOND) == 3


def test_a_directory_that_was_deleted_comes_back(harness):
    harness.create("web")
    harness.start('window = "1s"')
    harness.run(1.5)
    shutil.rmtree(harness.directory)
    harness.run(1.5)
    assert harness.profile().tally.duration / SECOND == pytest.approx(1.5, abs=0.1)
    with pytest.raises(AgentError, match="another daemon"):
        Store(harness.directory)


def test_a_directory_that_another_daemon_took_meanwhile_is_left_alone(harness, caplog):
    harness.create("web")
    harness.start('window = "1s"\nmax_size = "40kB"')
    harness.run(0.5)
    shutil.rmtree(harness.directory)
    with closing(Store(harness.directory)):
        theirs = [store(harness.directory, STARTED + n * SECOND) for n in range(9)]
        harness.run(1)
        assert harness.windows() == theirs
    assert caplog.text.count("another daemon is using it") == 1
    harness.run(1)
    assert set(harness.windows()) - set(theirs)


@pytest.mark.parametrize("days", [8, -8])
@pytest.mark.parametrize("across", ["nothing", "a restart", "an upgrade"])
def test_a_step_of_the_clock_and_its_correction_delete_nothing(harness, days, across):
    harness.create("web")
    harness.start('window = "1s"')
    stored = set()
    for error in (days * 24 * HOUR, 0, 0):
        harness.run(1)
        assert stored < set(harness.windows())
        stored = set(harness.windows())
        if across != "nothing":
            harness.stop()
        if across == "an upgrade" and error:
            (harness.directory / "clock.json").unlink()
        harness.clock_error = error
        if across != "nothing":
            harness.start('window = "1s"')


@pytest.mark.parametrize("days", [8, -8])
@pytest.mark.parametrize("limit", ['keep = "4s"', 'max_size = "40kB"'])
def test_after_a_step_of_the_clock_the_truly_oldest_windows_go(harness, caplog, days, limit):
    harness.create("web")
    harness.start(f'window = "500ms"\n{limit}')
    harness.run(1)
    before = harness.windows()
    harness.clock_error = days * 24 * HOUR
    harness.run(7)
    assert before and harness.windows() and not any(path.exists() for path in before)
    assert caplog.text.count("The clock was set") == 1


@pytest.mark.parametrize("meanwhile", ["nothing", "a reboot", "a restart"])
def test_reports_tell_of_the_samples_that_a_full_disk_lost(harness, meanwhile):
    web = harness.create("web")
    harness.start('window = "1s"')
    harness.run(1)
    totals = harness.daemon.totals.of("web")
    with no_room():
        harness.run(2)
        if meanwhile == "a reboot":
            harness.xl.destroy(web)
            harness.run(1)
        elif meanwhile == "a restart":
            harness.stop()
    if meanwhile == "a reboot":
        harness.create("web")
    elif meanwhile == "a restart":
        harness.start('window = "1s"')
    harness.run(3)
    lost = totals.dropped_samples
    assert list(harness.directory.glob("lost*")) == []
    (note,) = [note for note in harness.profile().notes if "could not be stored" in note]
    assert lost > 150
    assert note.startswith(f"{lost} samples of 'web', from ") and note.endswith("File too large.")
