"""Counts hardware events with vPMU, whose mode `all` hands the physical counters to dom0."""

import errno
from collections.abc import Iterable, Sequence
from pathlib import Path

from agent.base.errors import AgentError
from agent.targets.xen.counters.events import Event
from agent.targets.xen.counters.perf import CpuCounters
from hypercall import xenpmu
from hypercall.domains import Domain, get_domain
from hypercall.xen import HypercallError, Xen
from hypercall.xenpmu import Mode

_SET_AT_BOOT = "`unikprof-agent vpmu all --at-boot`"


class VpmuUnavailableError(AgentError):
    """The message is a clause that says why, and how to change that."""


def current_mode(xen: Xen) -> Mode:
    try:
        return xenpmu.get_mode(xen)
    except HypercallError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.ENOSYS):
            raise VpmuUnavailableError(str(error)) from None
    if (dom0 := get_domain(xen, 0)) and dom0.hvm:
        raise VpmuUnavailableError("only a PV dom0 can use vPMU, and this one is PVH")
    raise VpmuUnavailableError(
        "vPMU is off or does not know this CPU: boot Xen with `vpmu=on dom0_vcpus_pin` and without "
        f"`watchdog`, then run {_SET_AT_BOOT}"
    )


def change_mode(xen: Xen, mode: Mode) -> None:
    current_mode(xen)
    try:
        xenpmu.set_mode(xen, mode)
    except HypercallError as error:
        if error.errno != errno.EBUSY:
            raise
        raise AgentError(
            "Xen will not change vPMU's mode while guests exist. Shut them all down first, or "
            "reboot after setting it with --at-boot"
        ) from None


def set_mode_at_boot(mode: Mode, path: Path) -> None:
    """Write a rule for systemd-tmpfiles, which runs before any service can start a guest."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        "# From `unikprof-agent vpmu`. Xen refuses to change this mode once a guest exists.\n"
        f"w /sys/hypervisor/pmu/pmu_mode - - - - {mode.name.lower()}\n"
    )


def require_mode_all(xen: Xen) -> None:
    mode = current_mode(xen)
    if mode is not Mode.ALL:
        raise VpmuUnavailableError(
            f"vPMU is in mode `{mode.name.lower()}`, and dom0 sees guests' events only in `all`: "
            f"run {_SET_AT_BOOT} and reboot"
        )


def readers_for(xen: Xen, domains: Iterable[Domain]) -> dict[int, int]:
    """For each physical CPU that these domains may use, the dom0 vCPU that reads its counters."""
    dom0 = get_domain(xen, 0)
    assert dom0
    online = [vcpu for vcpu in range(dom0.vcpus) if xen.vcpu_info(0, vcpu).online]
    allowed = {vcpu: xenpmu.allowed_cpus(xen, 0, vcpu) for vcpu in online}
    needed: set[int] = set()
    for domain in domains:
        for vcpu in range(domain.vcpus):
            needed |= xenpmu.allowed_cpus(xen, domain.id, vcpu)
    # Xen hands a CPU's overflows to this vCPU wherever it runs, and only it restarts the counters.
    readers = {cpu: cpu % dom0.vcpus for cpu in sorted(needed)}
    for cpu, reader in readers.items():
        # Two vCPUs on a CPU would share its counters, and one that moves would mix two sets.
        visitors = [vcpu for vcpu in online if cpu in allowed[vcpu]]
        if visitors != [reader] or allowed[reader] != {cpu}:
            raise VpmuUnavailableError(
                f"a guest may use CPU {cpu}, so vPMU needs dom0's vCPU {reader}, and no other, "
                "pinned to it: boot Xen with `dom0_vcpus_pin` and no `dom0_max_vcpus` or "
                "`sched-gran`, or use `xl vcpu-pin`"
            )
    return readers


def open_counters(dom0_vcpu: int, events: Sequence[Event]) -> CpuCounters:
    try:
        return CpuCounters(dom0_vcpu, [event.perf_selector for event in events])
    except OSError as error:
        names = ", ".join(event.name for event in events)
        raise AgentError(
            f"dom0's kernel cannot count {names} (perf_event_open: {error.strerror}). "
            "`dmesg | grep 'Performance Events'` tells whether it found a PMU at boot, and with "
            "how many counters"
        ) from None
