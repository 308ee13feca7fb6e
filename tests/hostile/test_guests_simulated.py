"""Guests that misbehave, in the simulator, where the host's own books can be checked."""

import random
import tracemalloc
from pathlib import Path

import pytest

from agent.base.units import MILLISECOND, SECOND
from agent.profile.load import load_profile
from agent.recording import recorder
from sim.host import SimulatedHost
from symbolize.image import open_image
from symbolize.unwind.end import End
from symbolize.unwind.walker import MAX_DEPTH
from tests import guests
from tests.agent.recordings import counts_of, make_batch, make_header
from tests.agent.targets.xen.test_simulated import create, sample
from tests.hostile.texts import NAMES, assert_inert


@pytest.fixture
def host():
    return SimulatedHost(0)


def sample_unharmed(host, domain, duration=SECOND // 4):
    run = sample(host, duration)
    assert (domain.shutdown, domain.fault, domain.pause_count, host.mappings) == (None, "", 0, 0)
    assert run.tally.pause_percentile(100) < MILLISECOND
    assert max(len(sample.stack) for sample in run.samples) <= 8 * MAX_DEPTH
    return run


def test_wild_registers_stacks_and_page_tables(host):
    run = sample_unharmed(host, create(host, "hostile-wild"), SECOND)
    assert len({sample.end for sample in run.samples}) >= 4
    # Only the guest's moments outside spin_with may pass for whole stacks.
    assert all(len(sample.stack) <= 32 for sample in run.samples if sample.end == End.ROOT)


def test_memory_that_comes_and_goes(host):
    domain, chance = create(host, "hostile-wild"), random.Random(0)

    def balloon():
        domain.unbacked = set(chance.sample(range(0x100, 0x200), 128))

    for step in range(1, 25):
        host.xl.at(step * 10 * MILLISECOND, balloon)
    assert End.UNREADABLE in {sample.end for sample in sample_unharmed(host, domain).samples}


def test_a_guest_that_has_rewritten_its_text_is_not_named_from_the_file(host):
    run = sample_unharmed(host, create(host, "hostile-rewrite"))
    assert "differs from the guest's code" in run.notes[0]
    assert len(run.samples) > 200


def test_text_that_turns_to_noise_during_the_run(host):
    domain = create(host, "hostile-endless")
    field = open_image(guests.build("hostile-endless")).symbols.find("decoy0").address

    def scribble():
        domain.machine.ram.data[field : field + 0x40000] = random.Random(0).randbytes(0x40000)

    host.xl.at(100 * MILLISECOND, scribble)
    assert len(sample_unharmed(host, domain).samples) > 200


def test_wild_pointers_take_little_of_a_reserve(host):
    settings = {"memory_mib": 32, "on_demand_pages": 60_000, "on_demand_cache": 160}
    domain = create(host, "hostile-on-demand", **settings)
    sample_unharmed(host, domain)
    assert 0 < len(domain.populated) <= 10


def test_endlessly_new_stacks_cost_a_recorder_no_more_memory(host, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_NODES", 20_000)
    samples = sample_unharmed(host, create(host, "hostile-endless"), SECOND).samples
    assert len({sample.stack for sample in samples if len(sample.stack) > 8000}) > 900
    peaks = []
    with (tmp_path / "run").open("wb") as stream:
        writer = recorder.Recorder(stream, make_header())
        tracemalloc.start()
        for first in range(0, 1000, 20):
            writer.add(make_batch(samples[first : first + 20]))
            peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[-1] < 1.2 * peaks[10]


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_a_hostile_name_stays_text_and_stays_in_the_folder(agent, name, tmp_path, monkeypatch):
    host = SimulatedHost(0)
    create(host, "c-split", name)
    monkeypatch.setattr("sim.open_host", lambda *_, **__: host)
    monkeypatch.setattr("sim.DEFAULT_DOMAIN", "1")
    for command in (["list"], ["record", "-d", "0.05"], ["dump"]):
        result = agent(*command, "--simulate")
        assert result.status == 0, result.errors
        assert_inert(result.output + result.errors)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".html", ".unikprof"]
    assert "<script>alert" not in next(tmp_path.glob("*.html")).read_text()


@pytest.fixture
def record_endless(agent, monkeypatch):
    monkeypatch.setattr("agent.profile.merger.MAX_CONDENSED_NODES", 10_000)
    monkeypatch.setattr(recorder, "MAX_NODES", 5000)
    monkeypatch.setattr(recorder, "_FRAMES_PER_BLOCK", 5000)
    elf = guests.build("hostile-endless")
    return lambda *output: agent("--simulate", "--elf", elf, "-F", 199, "-d", 1, *output)


def test_endlessly_new_stacks_abridge_the_summary_but_not_the_recording(record_endless):
    result = record_endless("-o", "run.unikprof")
    assert "Every sample counts" in " ".join(result.output.split())
    whole = load_profile([Path("run.unikprof")])
    assert (whole.tally.duration, whole.runs[0].damage) == (pytest.approx(SECOND, rel=0.02), "")
    abridged = load_profile([Path("run.unikprof")], condensed=True)
    assert abridged.stacks.size <= 10_000 < whole.stacks.size / 2
    assert abridged.tally == whole.tally
    assert list(abridged.by_context()) == list(whole.by_context())


def test_endlessly_new_stacks_all_reach_a_stream_of_folded_stacks(agent, record_endless):
    result = record_endless("-o", "-", "-f", "folded")
    (recording,) = Path().iterdir()
    assert f"Recording: {recording}" in result.errors
    assert counts_of(result.data) == counts_of(agent("report", recording, "-f", "folded").data)
    assert counts_of(result.data).total() > 0.95 * SECOND
