from pathlib import Path

import pytest

from agent.base.units import SECOND
from agent.profile.filters import Filters
from agent.profile.inputs import load_paths
from agent.profile.time_range import TimeSpec
from agent.profile.window_pruning import prune_windows
from agent.recording import window_paths
from tests.agent.recordings import STARTED, make_recording

HOUR = 3600 * SECOND
NAMES = ("web", "a/b é", "x" * 200)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A window each hour for a day, by the guest's name and the hour."""
    directory, files = tmp_path_factory.mktemp("store"), {}
    for number, name in enumerate(NAMES):
        for hour in range(24):
            started = STARTED + hour * HOUR
            path = directory.joinpath(*window_paths.path_of(name, number, started))
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(make_recording(["a"] * 9, name=name, id=number, started=started))
            files[str(path)] = name, hour
    return files


@pytest.mark.parametrize("domain", ["a/b é", "a*", "1"])
def test_only_nearby_windows_and_each_guests_first_and_last_are_left(files, domain):
    filters = Filters(TimeSpec(offset=10 * HOUR), TimeSpec(offset=12 * HOUR), [domain])
    left = [files[file] for file in prune_windows(list(files), filters)]
    assert [hour for name, hour in left if name == "a/b é"] == [0, 9, 10, 11, 23]
    assert [hour for name, hour in left if name == "web"] == [0, 23]
    assert sum(name == NAMES[2] for name, _ in left) == 24


def test_a_report_gets_the_window_that_was_open_at_its_start(files):
    directory = Path(next(iter(files))).parents[1]
    since, until = (TimeSpec(STARTED + hour * HOUR + 5_000_000) for hour in (10, 11))
    profile, _ = load_paths([directory], Filters(since, until, ["web"]))
    assert [(run.header.started - STARTED) // HOUR for run in profile.runs] == [10, 11]
