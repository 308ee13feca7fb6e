from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.targets.xen.counters.ledger import READING, UNKNOWN, Ledger
from hypercall.layouts import DOMID_IDLE
from hypercall.xentrace_records import LOST, Runstate, change, vcpu_key
from sim.counters.pmu import WIDTH
from tests.agent.targets.xen.counters.schedules import (
    TICKS_PER_NS,
    key_of,
    random_schedule,
)

RUNNING, RUNNABLE, BLOCKED, OFFLINE = Runstate
A, B, IDLE = vcpu_key(1, 0), vcpu_key(2, 0), vcpu_key(DOMID_IDLE, 0)

schedules = given(seed=st.integers(0, 2**32), guests=st.integers(1, 8), cpus=st.integers(1, 4))
repeatable = settings(derandomize=True, deadline=None, database=None)


def assert_equals_truth(feed, usages):
    host = feed.host
    for domain in (*host.xl.domains.values(), host.scheduler.idle):
        for vcpu in domain.vcpus[domain.id == DOMID_IDLE :]:  # CPU 0 is never idle
            usage = usages[key_of(vcpu)]
            assert usage.events == host.pmu.truth(vcpu)
            times = [round(cycles / TICKS_PER_NS) for cycles in usage[:5]]
            assert times == [*(vcpu.time_in(state, host.now()) for state in Runstate), 0]
            assert usage.mixed == 0


def assert_adds_up(feed, usages):
    cpus = range(len(feed.rings))
    for event in range(len(feed.first_counts[0])):
        physical = sum(feed.host.pmu.counts(c)[event] - feed.first_counts[c][event] for c in cpus)
        assert sum(usage.events[event] for usage in usages.values()) == physical
    assert sum(usage.running for usage in usages.values()) == len(cpus) * (feed.tsc - feed.start)


def check_exact(seed, guests, cpus):
    feed = random_schedule(seed, guests, cpus)
    usages = feed.replay(Random(seed))
    assert_equals_truth(feed, usages)
    assert_adds_up(feed, usages)


@settings(repeatable, max_examples=12)
@schedules
def test_with_a_reading_at_every_switch_the_ledger_is_exact(seed, guests, cpus):
    check_exact(seed, guests, cpus)


@pytest.mark.long
@settings(repeatable, max_examples=200)
@schedules
def test_it_is_exact_on_many_more_schedules(seed, guests, cpus):
    check_exact(seed, guests, cpus)


def test_the_schedules_have_wraps_migrations_and_pauses():
    feed = random_schedule(1, 8, 4)
    guests = [feed.replay(Random(1))[vcpu_key(number, 0)] for number in range(1, 9)]
    assert all(
        feed.first_counts[cpu][0] < 2**WIDTH < feed.host.pmu.counts(cpu)[0] for cpu in (1, 2)
    )
    assert sum(usage.migrations for usage in guests) > 20
    assert sum(usage.pauses for usage in guests) > 3


class WithoutSave(Ledger):
    def save(self, cpu, tsc):
        pass


class WithoutRestore(Ledger):
    def restore(self, cpu, account):
        pass


@pytest.mark.parametrize("broken", [WithoutSave, WithoutRestore])
def test_without_save_or_restore_it_is_not_exact(broken):
    feed = random_schedule(1, 3, 2)
    with pytest.raises(AssertionError):
        assert_equals_truth(feed, feed.replay(Random(1), broken))


@settings(repeatable, max_examples=8)
@schedules
def test_lost_records_become_unknown_and_are_never_guessed(seed, guests, cpus):
    feed, random = random_schedule(seed, guests, cpus), Random(seed)
    for cpu, ring in enumerate(feed.rings):
        if len(ring) > 6:
            start, end = sorted(random.sample(range(2, len(ring)), 2))
            ring[start:end] = [(ring[start][0], cpu, LOST, ring[end][0])]
    usages, host = feed.replay(random), feed.host
    assert_adds_up(feed, usages)
    for domain in host.xl.domains.values():
        vcpu = domain.vcpus[0]
        *known, unknown = (round(cycles / TICKS_PER_NS) for cycles in usages[key_of(vcpu)][:5])
        assert all(time <= vcpu.time_in(Runstate(i), host.now()) for i, time in enumerate(known))
        assert sum(known) + unknown == host.now()


def test_sparse_readings_add_up_too():
    feed = random_schedule(2, 6, 2, dense=False)
    assert_adds_up(feed, feed.replay(Random(2)))


def settled(*records, until, events=0):
    ledger = Ledger(2, 0, events)
    ledger.add(records)
    ledger.settle(until)
    return ledger.take()


def test_pauses_are_not_switches():
    usage = settled(
        (0, 0, change(RUNNING, RUNNING), A),
        (10, 0, change(RUNNING, OFFLINE), A),
        (10, 0, change(RUNNABLE, RUNNING), IDLE),
        (13, 1, change(OFFLINE, RUNNABLE), A),
        (14, 0, change(RUNNING, RUNNABLE), IDLE),
        (14, 0, change(RUNNABLE, RUNNING), A),
        (20, 0, change(RUNNING, BLOCKED), A),
        until=25,
    )[A]
    assert usage[:8] == (16, 1, 5, 3, 0, 1, 1, 0)


def test_a_tsc_that_is_a_little_behind_on_one_cpu_loses_no_run():
    usage = settled(
        (0, 0, change(RUNNING, RUNNING), A),
        (0, 1, change(RUNNING, RUNNING), B),
        (100, 0, change(RUNNING, RUNNABLE), A),
        (98, 1, change(RUNNING, BLOCKED), B),
        (99, 1, change(RUNNABLE, RUNNING), A),
        until=200,
    )[A]
    assert (usage.running, usage.waiting, usage.unknown, usage.migrations) == (202, 0, 0, 1)


def test_counts_during_a_loss_go_to_the_unknown_account():
    usages = settled(
        (0, 0, change(RUNNING, RUNNING), A),
        (0, 0, READING, (2**48 - 100,)),
        (30, 0, LOST, 80),
        (80, 0, change(RUNNING, RUNNING), B),
        (100, 0, READING, (900,)),
        until=100,
        events=1,
    )
    assert [usages[key].events for key in (A, UNKNOWN, B)] == [(300,), (500,), (200,)]
    assert (usages[A].unknown, usages[B].unknown) == (70, 80)


def test_records_after_the_settled_time_wait_for_their_turn():
    ledger = Ledger(1, 0)
    ledger.add([(0, 0, change(RUNNING, RUNNING), A), (70, 0, change(RUNNING, BLOCKED), A)])
    ledger.settle(50)
    assert ledger.take()[A][:3] == (50, 0, 0)
    ledger.settle(100)
    assert ledger.take()[A][:3] == (20, 0, 30)
