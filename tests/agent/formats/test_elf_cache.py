"""perf's generated images are bounded, and those in use stay."""

import io
import time
from types import SimpleNamespace

import pytest

from agent.formats.perf import elf_cache
from agent.formats.perf.elf import Elf
from agent.formats.perf.pipe import PerfPipe
from tests.agent.recordings import (
    make_batch,
    make_header,
    make_profile,
    render,
)

DAY = 86_400


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("SUDO_UID", raising=False)
    return tmp_path / "unikprof/images"


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=time.time(), time=lambda: clock.now)
    monkeypatch.setattr(elf_cache, "time", clock)
    return clock


def export(cache, function):
    """The images that its perf.data names."""
    data = render(make_profile([function]), "perf")
    images = [path for path in cache.glob("*/*") if bytes(path) in data]
    assert images
    return images


def are_there(images):
    return all(path.exists() for path in images)


def test_an_image_goes_a_month_after_its_last_use(cache, clock):
    unused, reused = export(cache, "unused"), export(cache, "reused")
    clock.now += 29 * DAY
    export(cache, "reused")
    assert are_there(unused)
    clock.now += 2 * DAY
    assert are_there(export(cache, "new") + reused)
    assert not are_there(unused)


def test_past_the_size_limit_the_least_recently_used_go_but_none_of_today(
    cache, clock, monkeypatch
):
    oldest = export(cache, "oldest")
    clock.now += DAY
    older = export(cache, "older")
    clock.now += 2 * DAY
    today = export(cache, "today")
    size = sum(path.stat().st_size for path in cache.glob("*/*"))
    monkeypatch.setattr(elf_cache, "MAX_BYTES", size - 1)
    export(cache, "today")
    assert (are_there(oldest), are_there(older)) == (False, True)
    monkeypatch.setattr(elf_cache, "MAX_BYTES", 0)
    export(cache, "other")
    assert (are_there(older), are_there(today)) == (False, True)


def test_a_pipe_keeps_its_images_for_as_long_as_it_runs(cache, clock):
    pipe = PerfPipe(io.BytesIO(), make_header())
    images = list(cache.glob("*/*"))
    for step in (lambda: pipe.add(make_batch([])), pipe.finish):
        clock.now += 40 * DAY
        step()
        elf_cache.ElfCache().store(Elf("other", 0, 1, bytes(20), b"content"))
        assert images
        assert are_there(images)


def test_no_link_is_followed_and_no_other_file_removed(cache, clock, tmp_path):
    export(cache, "old")
    for folder in (tmp_path / "elsewhere", cache / "mine", cache / ("a" * 40)):
        folder.mkdir()
        (folder / "file").touch()
    (cache / ("a" * 40) / "link").symlink_to(tmp_path / "elsewhere")
    (cache / ("b" * 40)).symlink_to(tmp_path / "elsewhere")
    clock.now += 40 * DAY
    export(cache, "new")
    assert are_there([tmp_path / "elsewhere/file", cache / "mine/file"])
    assert not (cache / ("a" * 40)).exists()
