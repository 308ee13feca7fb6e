"""The solver alone, on made-up intervals whose true counts are known."""

from collections import Counter
from random import Random

import pytest

from agent.targets.xen.counters.rates import Interval, Mixture

MS = 1_000_000


def solve(choose_runs, rate_of, seconds, seed=0, noise=0.3):
    """For each vCPU its relative error and its margin, with a reading every 5 ms."""
    random, whole, truth, shares = Random(seed), Mixture(), Counter(), Counter()
    for tenth in range(10 * seconds):
        intervals, part = [], Mixture()
        for _ in range(20):
            runs = choose_runs(random)
            counts = {
                key: round(run * rate_of(key, tenth) * (1 + noise * random.uniform(-1, 1)))
                for key, run in runs.items()
            }
            truth.update(counts)
            total = sum(counts.values())
            shares.update({key: total * run / sum(runs.values()) for key, run in runs.items()})
            intervals.append(Interval(runs, [total]))
        part.add(100 * MS, {0: intervals}, truth.keys())
        whole.extend(part)
    assert len(whole._blocks) <= 2
    return {
        key: (abs((shares[key] + each.amount) / truth[key] - 1), each.margin / truth[key])
        for (key, _), each in whole.corrections().items()
    }


def any_mix(*longest):
    return lambda random: {key: random.randrange(1, most) for key, most in enumerate(longest)}


def test_margins_hold_nineteen_times_in_twenty_and_are_not_much_too_wide():
    runs = (solve(any_mix(4 * MS, 4 * MS, MS), lambda k, _: 1 + 2 * k, 1, n) for n in range(40))
    results = [result for run in runs for result in run.values()]
    assert sum(error <= margin for error, margin in results) >= 0.9 * len(results)
    assert sum(error <= margin / 4 for error, margin in results) <= 0.7 * len(results)


def test_a_vcpu_that_is_always_alone_between_readings_is_exact():
    results = solve(lambda random: {random.randrange(3): MS}, lambda key, _: 10**key, 1)
    assert max(max(each) for each in results.values()) < 1e-6


@pytest.mark.parametrize("seconds", [1, 30])
def test_rates_that_cannot_be_told_apart_never_look_certain_however_long_they_are_counted(seconds):
    def lockstep(random):
        return dict.fromkeys((0, 1), random.randrange(MS, 4 * MS))

    results = solve(lockstep, lambda key, _: 1 + 3 * key, seconds, noise=0)
    assert all(margin > max(error, 0.2) for error, margin in results.values())


def test_guests_that_swap_their_rates_are_followed():
    results = solve(any_mix(4 * MS, 2 * MS), lambda key, tenth: 1 + 3 * (key == tenth // 55), 11)
    assert all(error < min(margin, 0.05) for error, margin in results.values())


def test_in_a_crowd_those_that_ran_least_are_not_solved():
    def crowd(random):
        busy = {key: random.randrange(1, MS) for key in random.sample(range(24), 2)}
        return busy | {random.randrange(24, 60): 1000}

    results = solve(crowd, lambda key, _: 1 + key % 3, 2)
    assert all(error < 1.5 * margin < 0.3 for key, (error, margin) in results.items() if key < 24)
    assert all(margin > 1 for key, (_, margin) in results.items() if key >= 24)
