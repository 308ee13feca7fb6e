"""A fixed few of the fuzzer's rounds."""

import io

import pytest

from agent.profile.load import load_profile
from agent.recording.facts import Sample
from agent.recording.modules import Module
from agent.recording.recorder import Recorder
from tests.agent.recordings import make_batch, make_header, make_recording
from tests.hostile.fuzz import Fuzzer, run


@pytest.fixture
def fuzzer(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("SUDO_UID", raising=False)
    return Fuzzer(tmp_path)


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 100), marks=pytest.mark.long)])
@pytest.mark.parametrize("attempt", [Fuzzer.recording, Fuzzer.image])
def test_a_damaged_file_gives_a_report_or_a_clear_error(fuzzer, attempt, seeds):
    outcomes = {outcome for seed in seeds for outcome in attempt(fuzzer, seed)}
    assert 0 in outcomes
    assert all(outcome.startswith("unikprof-agent: ") for outcome in outcomes - {0})


@pytest.mark.parametrize("field", ["id", "frequency", "vcpus", "host_cpus"])
@pytest.mark.parametrize("value", [-1, 2**32])
def test_a_header_with_an_impossible_count_is_refused(tmp_path, field, value):
    (tmp_path / "bad").write_bytes(make_recording(["main"], **{field: value}))
    assert "out of range" in run("report", tmp_path / "bad")


def test_a_sample_from_before_its_run_is_refused(tmp_path):
    with (tmp_path / "bad").open("wb") as stream:
        Recorder(stream, make_header()).add(make_batch([Sample(2**64 - 5, 0, 1, 0, True, 0, b"")]))
    assert "centuries from its start" in run("report", tmp_path / "bad")


def test_a_module_that_ends_before_it_starts_is_damage():
    stream = io.BytesIO()
    Recorder(stream, make_header(), [Module("guest.xen", 2, 1, 0, None, None)])
    stream.seek(0)
    assert "ends before it starts" in load_profile([stream]).runs[0].damage
