"""Examines this host. Nothing is changed, unless the counters are to be tried."""

import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path

from agent.base.errors import AgentError
from agent.cli.doctor.check import Check
from agent.cli.doctor.counters import self_check, sources
from agent.supervise.claims import DIRECTORY, Claims
from agent.targets.image_options import ImageOptions
from agent.targets.process.perf_events import Access, granted_access
from agent.targets.xen.host import Host, Simulation, open_host
from agent.targets.xen.images import choose_image
from agent.targets.xen.subject import require_64_bits
from agent.targets.xen.target import CLAIM_KIND
from hypercall.domains import Domain, list_domains
from hypercall.errors import XenError
from hypercall.layouts import Op
from hypercall.xen import Xen
from symbolize.lookup import Names

_PTRACE_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")


def examine(simulate: bool, try_counters: bool) -> Iterator[Check]:
    try:
        yield from _examine_xen(open_host(Simulation() if simulate else None), try_counters)
    except XenError as error:
        finding, _, advice = str(error).partition(". ")
        yield Check(False, "Xen", finding, advice and f"{advice}.")
    yield _processes()
    yield _simulator()


def _examine_xen(host: Host, try_counters: bool) -> Iterator[Check]:
    xen = host.xen
    guests = [domain for domain in list_domains(xen) if domain.id and not domain.ended]
    label = " (simulated)" if host.simulated else ""
    yield Check(True, "Xen", f"{xen.full_version()}{label}, {xen.physinfo().nr_cpus} CPUs")
    yield _multicall(xen)
    if not host.simulated:
        yield _claims(host.runner.claims)
        yield _priority()
    if not guests:
        yield Check(None, "Guests", "none is running", "Start one, or use --wait to catch a boot.")
    for guest in guests:
        yield _guest(xen, guest)
    yield from sources(host)
    if try_counters:
        yield from self_check(host)


def _multicall(xen: Xen) -> Check:
    if xen.transport.hypercall(Op.MULTICALL, 0, 0) < 0:
        return Check(False, "Sampling", "no multicall", "A PVH dom0 needs Xen 4.15.1 or later.")
    return Check(True, "Sampling", "hypercalls and multicalls work")


def _claims(claims: Claims) -> Check:
    try:
        claims.create(CLAIM_KIND, {"domain": 0, "uuid": ""}).drop()
    except AgentError as error:
        return Check(False, "Recovery", str(error))
    abandoned = 0
    for claim in claims.abandoned():
        claim.close()
        abandoned += 1
    if abandoned:
        finding = f"killed agents left {abandoned} record(s) in {DIRECTORY}"
        return Check(None, "Recovery", finding, "Run: unikprof-agent recover")
    return Check(True, "Recovery", "no killed agent has left anything behind")


def _priority() -> Check:
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    except PermissionError:
        advice = "Pauses may be longer when dom0 is busy. Run outside a cgroup that forbids it."
        return Check(None, "Priority", "real-time priority is not allowed", advice)
    os.sched_setscheduler(0, policy, priority)
    return Check(True, "Priority", "the sampler can have real-time priority")


def _guest(xen: Xen, guest: Domain) -> Check:
    subject = f"Guest '{guest.name}'"
    try:
        require_64_bits(xen, guest)
        image, notes = choose_image(xen, guest, ImageOptions())
    except (AgentError, XenError) as error:
        return Check(None, subject, str(error))
    if notes or image is None:
        return Check(None, subject, " ".join(notes))
    return Check(True, subject, f"runs {image.path}", Names(image).advice or "")


def _processes() -> Check:
    scope = int(_PTRACE_SCOPE.read_text()) if _PTRACE_SCOPE.exists() else 0
    if scope == 3:
        return Check(None, "Processes", "ptrace is turned off until the next boot")
    if (scope < 2 or os.geteuid() == 0) and granted_access() < Access.KERNEL_MODE:
        return Check(
            None,
            "Processes",
            "-- COMMAND is traced, which slows its system calls, as perf events are restricted",
            "Use sudo, or run `sudo sysctl kernel.perf_event_paranoid=0`.",
        )
    if scope == 0 or os.geteuid() == 0:
        return Check(True, "Processes", "-- COMMAND and --pid work")
    needing_root = "--pid needs" if scope == 1 else "-- COMMAND and --pid need"
    return Check(None, "Processes", f"{needing_root} root, as kernel.yama.ptrace_scope is {scope}")


def _simulator() -> Check:
    if importlib.util.find_spec("unicorn"):
        return Check(True, "Simulator", "--simulate works")
    return Check(None, "Simulator", "not installed", "For --simulate, install the `sim` extra.")
