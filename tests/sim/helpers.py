"""What only tests do with a simulated host or machine."""

from hypercall.xentrace_records import Runstate
from sim.domain import Vcpu
from sim.machine.requests import Shutdown


def domain_named(host, name):
    (domain,) = (d for d in host.xl.domains.values() if d.name == name and not d.dying)
    return domain


def pin_dom0_everywhere(host):
    """As `dom0_vcpus_pin` does. The added vCPUs never wake."""
    dom0 = host.xl.domains[0]
    for cpu in range(1, len(host.scheduler.current)):
        vcpu = Vcpu(dom0, cpu, cpu, frozenset([cpu]), online=True, blocked=True)
        vcpu.state = Runstate.BLOCKED
        dom0.vcpus.append(vcpu)


def single_step(machine):
    """Yields the registers, in DWARF's order, before each instruction until the guest ends."""
    while True:
        yield machine.processors[0].registers()
        _, request = machine.run(1)
        if isinstance(request, Shutdown):
            assert not request.fault
            return
