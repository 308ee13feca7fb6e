import itertools

import pytest

from agent.sampling.schedule import Schedule

PERIOD = 1_000_000


def run(ticks, pause=lambda time: 0, lateness=lambda index: 0):
    """Returns the time of each tick, and the number missed."""
    schedule, times, missed = Schedule(PERIOD, 0, seed=1), [], 0
    for index in range(ticks):
        now = schedule.deadline + lateness(index)
        missed += schedule.arrive(now)
        times.append(now)
        schedule.advance(now + pause(now), pause(now))
    return times, missed


def gaps(times):
    return [later - earlier for earlier, later in itertools.pairwise(times)]


@pytest.mark.parametrize("pause", [0, PERIOD // 3])
def test_the_rate_is_kept_whatever_the_pause(pause):
    times, missed = run(20_000, lambda _: pause)
    assert times[-1] / len(times) == pytest.approx(PERIOD, rel=0.01)
    assert missed == 0


def test_ticks_do_not_fall_in_step_with_work_of_the_same_period():
    times, _ = run(20_000)
    for tenth in range(10):
        share = sum(time % PERIOD * 10 // PERIOD == tenth for time in times) / len(times)
        assert share == pytest.approx(0.1, abs=0.015)


def test_missed_ticks_are_counted_and_not_made_up():
    times, missed = run(1000, lateness=lambda index: 50 * PERIOD * (index == 500))
    assert missed == 50
    assert min(gaps(times)) >= PERIOD // 2


def test_one_long_hold_does_not_slow_the_ticks_after_it():
    times, missed = run(2000, pause=lambda time: 100 * PERIOD * (500 <= time / PERIOD < 501.5))
    assert missed == pytest.approx(100, abs=3)
    assert times[-1] / (len(times) + missed) == pytest.approx(PERIOD, rel=0.02)


def test_the_guest_keeps_half_of_the_time_at_any_rate():
    pause = 3 * PERIOD
    times, missed = run(5000, lambda _: pause)
    assert pause * len(times) / times[-1] == pytest.approx(0.5, abs=0.02)
    assert len(times) + missed == pytest.approx(times[-1] / PERIOD, rel=0.02)


@pytest.mark.parametrize("hold", [400_000, 150_000])
def test_the_start_of_a_burst_is_sampled_as_often_as_its_end(hold):
    """A guest works for 2 ms of its own time. A sample takes 0.4 ms, and holds it for `hold`."""
    schedule, halves = Schedule(PERIOD, 0, seed=1), [0, 0]
    held = 0
    for _ in range(100_000):
        now = schedule.deadline
        schedule.arrive(now)
        position = (now - held) % (7 * PERIOD)
        pause = 400_000 * (position < 2 * PERIOD)
        if pause:
            halves[position // PERIOD] += 1
            schedule.note_loss(hold)
            held += hold
        schedule.advance(now + pause, pause)
    assert halves[0] / sum(halves) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("slow", [range(400), range(5000, 25_000), range(5000, 12_000)], ids=str)
def test_ticks_taken_and_missed_add_up_to_the_rate_when_pauses_change(slow):
    """For a while each pause takes 12 periods, as on an overloaded host."""
    schedule, counted = Schedule(PERIOD, 0, seed=1), 0
    while (now := schedule.deadline) < 25_000 * PERIOD:
        counted += 1 + schedule.arrive(now)
        pause = 12 * PERIOD if now // PERIOD in slow else PERIOD // 8
        schedule.advance(now + pause, pause)
    assert counted == pytest.approx(25_000, rel=0.006)
