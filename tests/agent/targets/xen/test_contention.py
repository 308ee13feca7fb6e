"""Guests that share a CPU or work in short bursts, under simulated credit2 and credit1."""

from collections import Counter

import pytest

from agent.base.units import MILLISECOND, SECOND
from agent.sampling.sampler import CONTENDED_RATE
from agent.targets.xen.hypervisor import WAKE_UP_ADDRESS
from hypercall.xentrace_records import Runstate
from sim.credit import Credit1, Credit2
from sim.host import SimulatedHost
from tests.agent.targets.xen.simulated import create, sample
from tests.guests import C_SPLIT

BUSY = {"guest": "c-brief-simulated", "speed": 0.2}
# It works for 0.2 ms in every 3 ms, so that no rival ever preempts it.
BLIPS = {"guest": "c-blips-simulated", "speed": 6}
# It works for 1.5 ms, so that a rival may preempt it, but only in its last third.
BURSTS = {"guest": "c-blips-simulated", "speed": 0.8}
# It works for 40 ms, so that it competes as a busy guest does, although it sleeps.
STRETCHES = {"guest": "c-blips-simulated", "speed": 0.03}

schedulers = pytest.mark.parametrize("policy", [Credit2, Credit1])


def create_rival(host):
    return create(host, "c-brief-simulated", "rival", speed=0.01)


def share(host, domain):
    return domain.cpu_time(host.now()) / host.now()


def leaf(sample):
    return int.from_bytes(sample.stack[:8], "little")


def split_error(run):
    weights = Counter()
    for each in run.samples:
        if function := run.module.function_at(leaf(each)):
            weights[function.name] += each.weight
    work = sum(weights[name] for name in C_SPLIT)
    return max(abs(weights[name] / work - part) for name, part in C_SPLIT.items())


def unsampled(run):
    return run.tally.unsampled_time / run.tally.cpu_time


@schedulers
@pytest.mark.parametrize("frequency", [9, 99, 999])
def test_a_guest_and_its_rival_both_keep_their_share(policy, frequency):
    host = SimulatedHost(policy=policy)
    domain, rival = create(host, **BUSY), create_rival(host)
    run = sample(host, 10 * SECOND, frequency)
    assert min(share(host, domain), share(host, rival)) >= 0.49
    assert 10 * min(frequency / 3, 12) < len(run.samples) <= run.tally.ticks
    assert run.tally.cpu_time == pytest.approx(domain.cpu_time(host.now()), rel=0.001)
    assert unsampled(run) < 0.05
    [(kind, note)] = run.facts
    assert (kind, "mostly while it waited" in note) == ("note", True)


@pytest.mark.parametrize(("policy", "loser", "left"), [(Credit2, 0, 0.45), (Credit1, 1, 0.35)])
def test_insisting_on_a_rate_costs_what_the_note_says(policy, loser, left):
    host = SimulatedHost(policy=policy)
    domains = create(host, **BUSY), create_rival(host)
    run = sample(host, 3 * SECOND, may_cost=True)
    assert share(host, domains[loser]) < left
    assert 0.5 < len(run.samples) / 3 / CONTENDED_RATE < 1.2
    [(_, note)] = run.facts
    assert f"{CONTENDED_RATE} Hz" in note


@schedulers
@pytest.mark.parametrize("guest", [BLIPS, BURSTS, STRETCHES], ids=["blips", "bursts", "stretches"])
def test_a_guest_that_sleeps_loses_less_than_a_point_beside_a_rival(policy, guest):
    def kept(act):
        host = SimulatedHost(policy=policy)
        domain = create(host, **guest)
        create_rival(host)
        act(host)
        return share(host, domain)

    alone = kept(lambda host: host.sleep_until(4 * SECOND))
    assert kept(lambda host: sample(host, 4 * SECOND, 99)) > alone - 0.01


def test_a_pause_does_not_cost_a_light_guest_its_rivals_whole_turn():
    host, waits = SimulatedHost(), []
    [vcpu] = create(host, **BLIPS).vcpus
    create_rival(host)

    def note_wait(changed, _old, new):
        if changed is vcpu and new is Runstate.RUNNING:
            waits.append(vcpu.times[Runstate.RUNNABLE] - sum(waits))

    host.xl.at(SECOND, lambda: host.scheduler.listeners.append(note_wait))
    run = sample(host, 4 * SECOND, 99)
    assert len(run.samples) > 10
    assert MILLISECOND < max(waits[1:]) < 1.2 * MILLISECOND


@pytest.mark.long
@schedulers
@pytest.mark.parametrize(
    ("guest", "seconds"),
    [
        (BUSY, 1200),
        (BLIPS, 600),
        (BURSTS, 2700),
        (STRETCHES, 2000),
    ],
    ids=["busy", "blips", "bursts", "stretches"],
)
def test_the_split_is_right_beside_a_rival(policy, guest, seconds):
    host = SimulatedHost(policy=policy)
    create(host, **guest)
    create_rival(host)
    run = sample(host, seconds * SECOND, 99)
    print(len(run.samples), split_error(run), unsampled(run))
    assert split_error(run) <= 0.02
    assert unsampled(run) <= 0.1


@pytest.mark.parametrize(("milliseconds", "notes"), [(100, 0), (2500, 1)])
def test_only_lasting_competition_gets_a_note(milliseconds, notes):
    host, rivals = SimulatedHost(), []
    create(host, **BUSY)
    host.xl.at(SECOND, lambda: rivals.append(create_rival(host)))
    host.xl.at(SECOND + milliseconds * MILLISECOND, lambda: host.xl.destroy(rivals[0]))
    assert len(sample(host, 4 * SECOND, 99).facts) == notes


def test_the_rate_is_lower_only_while_the_guest_competes_for_its_cpu():
    host, rivals = SimulatedHost(), []
    create(host, **BUSY)
    host.xl.at(SECOND, lambda: rivals.append(create_rival(host)))
    host.xl.at(3 * SECOND, lambda: host.xl.destroy(rivals[0]))
    run = sample(host, 7 * SECOND)
    by_second = Counter(each.time // SECOND for each in run.samples)
    assert by_second[2] < 60
    assert min(by_second[0], by_second[6]) > 950
    assert run.tally.missed_ticks == 0
    assert unsampled(run) < 0.02


def test_a_guest_with_two_vcpus_keeps_the_share_of_both():
    host = SimulatedHost()
    domain = create(host, "c-smp", vcpus=2, speed=0.02)
    create_rival(host)
    run = sample(host, 20 * SECOND, 99)
    assert min(vcpu.cpu_time(host.now()) / host.now() for vcpu in domain.vcpus) > 1 / 3 - 0.01
    assert {each.thread for each in run.samples} == {0, 1}
    assert unsampled(run) < 0.1


@pytest.mark.parametrize("guest", [BUSY, BLIPS], ids=["busy", "blips"])
def test_sleeping_or_being_paused_is_not_competing(guest):
    host = SimulatedHost()
    domain = create(host, **guest)
    host.xl.at(SECOND // 4, lambda: host.xl.pause(domain))
    run = sample(host, SECOND)
    assert not run.facts
    assert run.tally.rate > 950


def test_the_time_that_xen_takes_to_wake_a_guest_has_a_frame_of_its_own():
    host = SimulatedHost()
    create(host, **BLIPS, wake_time=100_000)
    run = sample(host, 5 * SECOND, 1999)
    waking = [each for each in run.samples if leaf(each) == WAKE_UP_ADDRESS]
    weight = sum(each.weight for each in waking)
    assert weight / run.tally.cpu_time == pytest.approx(1 / 3, abs=0.04)
    callers = {int.from_bytes(each.stack[8:16], "little") for each in waking}
    assert {run.module.function_at(address).name for address in callers} == {"halt"}
    assert unsampled(run) < 0.05


@pytest.mark.long
@pytest.mark.parametrize(("frequency", "seconds"), [(99, 500), (999, 60)])
def test_the_split_of_short_bursts_is_right(frequency, seconds):
    host = SimulatedHost()
    create(host, **BLIPS, wake_time=50_000)
    run = sample(host, seconds * SECOND, frequency)
    assert split_error(run) <= 0.02
    assert unsampled(run) <= 0.03
