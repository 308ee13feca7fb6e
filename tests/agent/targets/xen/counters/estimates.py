"""Counts simulated guests with vPMU, and holds the estimates against what each really caused."""

from agent.targets.xen.counters import vpmu
from hypercall.xenpmu import Mode
from sim.counters.pmu import EVENTS
from sim.counters.xenpmu import Dom0Counters
from sim.host import SimulatedHost
from tests.agent.targets.xen.counters.test_counting import begin, finish
from tests.sim.helpers import pin_dom0_everywhere


def with_vpmu(host):
    """This replaces `vpmu.open_counters`, which the caller must put back."""
    host.vpmu.mode = Mode.ALL
    pin_dom0_everywhere(host)
    vpmu.open_counters = lambda vcpu, events: Dom0Counters(
        host.scheduler, host.pmu, vcpu, [event.name for event in events]
    )
    return host


def unlike_guests(shared=True, **settings):
    """The two guests of `stat --simulate`."""
    host = SimulatedHost(**settings)
    rates = (("instructions", 0.7), ("cache-misses", 0.008))
    host.xl.create("web", cpus=frozenset({1}))
    host.xl.create("dns", cpus=frozenset({1 if shared else 2}), speed=1.5, events_per_cycle=rates)
    return host


def estimate(host, duration):
    """For each guest's first vCPU and each event, the value that `stat` has and the true count."""
    counting = begin(with_vpmu(host), EVENTS, duration)
    vcpus = {number: domain.vcpus[0] for number, domain in host.xl.domains.items() if number}
    before = {number: host.pmu.truth(vcpu) for number, vcpu in vcpus.items()}
    results = {}
    for figure, value in finish(counting).values().items():
        if figure.domain and figure.name in EVENTS:
            event = EVENTS.index(figure.name)
            truth = host.pmu.truth(vcpus[figure.domain])[event] - before[figure.domain][event]
            results[figure.domain, figure.name] = value, truth
    return results
