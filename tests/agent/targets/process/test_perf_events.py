"""A run's timer keeps in step with no other."""

import random
from itertools import pairwise

import pytest

from agent.targets.process import perf_events


@pytest.mark.parametrize("frequency", [99, 100, 999, 1000])
def test_each_run_has_its_own_period_near_the_one_asked_for(frequency, monkeypatch):
    monkeypatch.setattr(perf_events, "random", random.Random(1))
    ratios = [perf_events.draw_period(frequency) * frequency / 1e9 for _ in range(1000)]
    assert 1.0009 < min(ratios) < max(ratios) < 1.0301
    # Such a pair drifts apart by a tenth of a period within a hundred ticks.
    assert sum(abs(one - other) > 0.001 for one, other in pairwise(ratios)) > 900


@pytest.mark.parametrize("cpus", [2, 16, 256])
@pytest.mark.parametrize("frequency", [99, 4999])
def test_no_two_cpus_wake_in_step_and_all_keep_the_rate(frequency, cpus):
    period = 10**9 // frequency
    periods = {perf_events.waking_period(period, cpu, cpus) for cpu in range(cpus)}
    assert len(periods) == cpus
    assert 0.995 * period <= min(periods) < max(periods) <= period
