from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.recording.facts import Tally
from agent.sampling.records import RECORD, RecordKind
from agent.sampling.weights import Weigher

PERIOD = 1000
WORK = 0x1000


def record(kind, value, number=0, leaf=None):
    stack = b"" if leaf is None else leaf.to_bytes(8, "little")
    return RECORD.pack(value, number, kind, 0, len(stack) // 8) + stack


class Run:
    def __init__(self):
        self.weigher = Weigher(origin=0)
        self.time = self.cpu_time = 0
        self.weigher.add(record(RecordKind.PERIOD, PERIOD))
        self.poll(RecordKind.START, RecordKind.WAITING, 0, elapsed=0)

    def poll(self, kind, state, used, elapsed=PERIOD, missed=0, leaf=None):
        self.time += elapsed
        self.cpu_time += used
        self.weigher.add(record(kind, self.time, missed) + record(state, self.cpu_time, 0, leaf))

    def tick(self, state, used, missed=0, leaf=WORK):
        leaf = leaf if state == RecordKind.ON_CPU else None
        self.poll(RecordKind.TICK, state, used, PERIOD * (missed + 1), missed, leaf)

    def finish(self):
        samples, tally = self.weigher.take(last=True)
        return [(sample.idle, sample.weight) for sample in samples], tally


def test_a_shared_cpu_halves_the_weight_and_waiting_has_none():
    run = Run()
    for state, used in (RecordKind.ON_CPU, 500), (RecordKind.WAITING, 0), (RecordKind.ON_CPU, 500):
        run.tick(state, used)
    samples, tally = run.finish()
    assert samples == [(False, 500)] * 2
    assert (tally.ticks, tally.cpu_time, tally.unsampled_time) == (3, 1000, 0)


def test_the_samples_of_a_burst_weigh_the_same():
    run = Run()
    for state, used in (RecordKind.ON_CPU, 100), (RecordKind.ON_CPU, 1000), (RecordKind.IDLE, 700):
        run.tick(state, used)
    assert run.finish()[0] == [(False, 900), (False, 900), (True, PERIOD)]


def test_cpu_time_in_missed_ticks_is_unsampled():
    run = Run()
    run.tick(RecordKind.ON_CPU, 10 * PERIOD, missed=9)
    samples, tally = run.finish()
    assert samples == [(False, PERIOD)]
    assert (tally.missed_ticks, tally.unsampled_time) == (9, 9 * PERIOD)


def test_work_that_no_tick_sees_is_not_put_on_a_later_sample():
    run = Run()
    for _ in range(100):
        run.tick(RecordKind.IDLE, 300)
    run.tick(RecordKind.ON_CPU, 300)
    samples, tally = run.finish()
    assert samples[-1] == (False, PERIOD)
    assert tally.unsampled_time == 101 * 300 - PERIOD


@pytest.mark.parametrize(("seen", "unsampled"), [(1, 0), (0.4, 0.6)])
def test_chance_is_not_taken_for_unseen_work_nor_unseen_work_for_chance(seen, unsampled):
    """The thread is 7% busy, and a batch has 25 ticks, so that many have no sample."""
    run, random, tally = Run(), Random(1), Tally()
    for index in range(50_000):
        run.tick(RecordKind.ON_CPU if random.random() < 0.07 * seen else RecordKind.IDLE, 70)
        if index % 25 == 0:
            tally += run.weigher.take().tally
    assert tally.unsampled_time / tally.cpu_time == pytest.approx(unsampled, abs=0.04)


def test_ticks_that_were_passed_over_wait_for_the_next_sample():
    run = Run()
    for _ in range(30):
        run.tick(RecordKind.PASSED, PERIOD)
    assert run.weigher.take().tally.unsampled_time == 0
    run.tick(RecordKind.ON_CPU, PERIOD)
    assert run.finish()[0] == [(False, 31 * PERIOD)]


def test_a_look_between_ticks_gives_a_sample_but_no_tick_and_no_idle_time():
    run = Run()
    run.tick(RecordKind.PASSED, PERIOD)
    run.poll(RecordKind.LOOK, RecordKind.ON_CPU, 0, elapsed=100, leaf=WORK)
    run.poll(RecordKind.LOOK, RecordKind.IDLE, 0, elapsed=100)
    samples, tally = run.finish()
    assert (samples, tally.ticks) == ([(False, PERIOD)], 1)


def test_cpu_time_that_steps_back_is_not_counted_twice():
    run = Run()
    for used in 900, -100, 1000:
        run.tick(RecordKind.ON_CPU, used)
    assert run.finish()[1].cpu_time == 1800


def test_the_gap_before_a_new_sampler_is_missed_and_unsampled():
    run = Run()
    run.poll(RecordKind.START, RecordKind.IDLE, 5 * PERIOD, elapsed=20 * PERIOD)
    samples, tally = run.finish()
    assert samples == []
    assert (tally.missed_ticks, tally.unsampled_time) == (20, 5 * PERIOD)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([RecordKind.ON_CPU, RecordKind.WAITING, RecordKind.IDLE]),
            st.integers(0, PERIOD),
            st.integers(0, 3),
            st.booleans(),
        )
    )
)
def test_sampled_and_unsampled_time_add_up_to_the_cpu_time(ticks):
    run, batches = Run(), []
    for state, used, missed, ends_batch in ticks:
        run.tick(state, used * (missed + 1), missed)
        batches += [run.weigher.take()] if ends_batch else []
    batches.append(run.weigher.take(last=True))
    for samples, tally in batches:
        weights = [sample.weight for sample in samples if not sample.idle]
        assert sum(weights) + tally.unsampled_time == tally.cpu_time
        assert all(0 <= weight <= 2 * PERIOD for weight in weights)
    assert sum((batch.tally for batch in batches), Tally()).cpu_time == run.cpu_time
