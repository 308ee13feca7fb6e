import pytest

from agent.base.units import MICROSECOND, SECOND
from agent.recording.facts import Tally
from agent.service.budget import Budget
from tests import guests
from tests.agent.rows import rows_of


def run(budget, seconds, pause):
    """Returns the paused share of the last second."""
    for _ in range(seconds):
        tally = Tally(SECOND, budget.rate)
        for _ in range(budget.rate):
            tally.add_pause(pause)
        budget.review(tally)
    return tally.paused_share


def test_within_the_budget_the_rate_stays():
    budget = Budget(99, 0.02)
    run(budget, 100, 200 * MICROSECOND)
    assert budget.rate == 99


def test_the_rate_falls_at_once_holds_steady_and_comes_back():
    budget = Budget(999, 0.02)
    assert 0.015 < run(budget, 3, 400 * MICROSECOND) < 0.02
    lowered = budget.rate
    run(budget, 200, 400 * MICROSECOND)
    assert budget.rate == lowered
    run(budget, 70, 10 * MICROSECOND)
    assert budget.rate == 999


def test_one_long_stall_costs_little_of_the_rate():
    budget, tally = Budget(99, 0.02), Tally(2 * SECOND, 198)
    tally.add_pause(SECOND)
    assert budget.review(tally) == 0.5
    assert budget.rate == 79


@pytest.mark.parametrize("limit, rate", [(0.02, 1), (None, 5)])
def test_the_lowest_rate_is_one_and_the_budget_can_be_off(limit, rate):
    budget = Budget(5, limit)
    run(budget, 60, SECOND // 10)
    assert budget.rate == rate


@pytest.mark.slow
def test_the_default_budget_lowers_a_guest_says_so_and_keeps_its_weights(harness, caplog):
    harness.create("fast", guests.build("c-split"))
    harness.create("slow")
    harness.start("[domain.fast]\nfreq = 3000")
    harness.run(3)
    before = harness.metrics()
    harness.run(2)
    after = harness.metrics()
    harness.stop()
    paused = after("paused_seconds_total", domain="fast") - before(
        "paused_seconds_total", domain="fast"
    )
    assert 0.01 < paused / 2 < 0.02
    assert after("rate_hertz", domain="fast") < 2000
    assert after("rate_hertz", domain="slow") == 99
    assert after("rate_cuts_total") == 1
    assert "over its budget of 2%: lowering its rate from 3000" in caplog.text
    profile = harness.profile("fast")
    assert any("budget" in note for note in profile.notes)
    # Each second weighs the same, though the first two hold far more samples.
    seconds = [[row.weight for row in rows_of(profile) if row.time // SECOND == n] for n in (0, 4)]
    assert len(seconds[0]) > 1.3 * len(seconds[1])
    assert sum(seconds[0]) == pytest.approx(sum(seconds[1]), rel=0.05)
    weights = sum(row.weight for row in rows_of(profile))
    assert weights == pytest.approx(profile.tally.cpu_time, rel=0.01)
