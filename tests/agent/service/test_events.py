import pytest

from agent.base.units import SECOND
from agent.capture import events
from agent.service.config.settings import ConfigError
from sim.host import SimulatedHost
from tests.agent.rows import rows_of

CYCLES = 'events = ["cycles"]\nperiod = 50000000\nwindow = "1m"'


def test_events_replace_the_timer_and_reach_windows_and_metrics(harness):
    web = harness.create("web")
    harness.start(CYCLES)
    harness.run(2)
    metrics = harness.metrics()
    harness.stop()
    profile = harness.profile()
    assert (profile.events, web.pauses) == (["cycles"], 0)
    assert any("50,000,000 cycles" in note for note in profile.notes)
    sampled = metrics("counted_total", domain="web", counter="cycles", how="simulated")
    assert sampled == sum(row.weight for row in rows_of(profile)) > 0
    assert metrics("counted_seconds_total", counter="running") == pytest.approx(2, rel=0.05)


def test_a_guest_that_comes_or_goes_restarts_xenoprof_and_the_gap_is_counted(harness):
    web = harness.create("web")
    harness.start(CYCLES)
    began = harness.host.now()
    harness.run(1)
    dns = harness.create("dns")
    harness.run(1.5)
    arrived = harness.metrics()
    harness.xl.destroy(dns)
    harness.run(1)
    left = harness.metrics()
    assert set(harness.xl.domains) == {0, web.id}
    harness.stop()
    assert (arrived("xenoprof_restarts_total"), left("xenoprof_restarts_total")) == (1, 2)
    assert arrived("gap_seconds_total", domain="dns") == 0 < arrived("samples_total", domain="dns")
    assert 0 < arrived("gap_seconds_total") < left("gap_seconds_total", domain="web")
    profile = harness.profile("web")
    gaps = [
        row["value"] for rows in profile.facts("counters") for row in rows if row["name"] == "gap"
    ]
    assert sum(gaps) / SECOND == pytest.approx(left("gap_seconds_total", domain="web"))
    assert len(profile.runs) == 1
    assert profile.tally.duration == pytest.approx(harness.host.now() - began, rel=0.02)


def test_a_reload_changes_the_source_unless_the_new_one_cannot_be_had(harness):
    harness.create("web")
    harness.start()
    too_many = 'events = ["r01", "r02", "r03", "r04", "r05", "r06", "r07", "r08", "r09"]'
    for config in (CYCLES, too_many, CYCLES.replace("cycles", "instructions"), ""):
        harness.run(1)
        harness.reload(config)
    harness.run(1)
    assert harness.metrics()("reloads_total", result="refused") == 1
    harness.stop()
    sources = [run.header.events[0] for run in harness.profile().runs]
    assert sources == ["cpu-time", "cycles", "instructions", "cpu-time"]


def test_guests_beyond_xenoprofs_limit_wait_for_a_place(harness, monkeypatch, caplog):
    monkeypatch.setattr(events, "MAX_DOMAINS", 1)
    web, _ = harness.create("web"), harness.create("dns")
    harness.start(CYCLES)
    harness.run(1)
    assert "Cannot profile 'dns' (domain 2): xenoprof samples at most 1" in caplog.text
    assert harness.metrics()("xenoprof_restarts_total") == 0
    harness.xl.destroy(web)
    harness.run(4)
    assert harness.metrics()("samples_total", domain="dns") > 0


def test_a_host_without_xenoprof_is_an_error_and_no_switch_to_the_timer(harness):
    harness.host = SimulatedHost(version=(4, 20))
    with pytest.raises(ConfigError, match=r"events: .* without xenoprof"):
        harness.start(CYCLES)
