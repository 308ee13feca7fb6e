"""Samples on hardware events with xenoprof."""

import errno
from collections.abc import Iterable, Sequence

from agent.base.errors import AgentError
from agent.supervise.claims import Claim
from agent.targets.xen.counters import ownership
from agent.targets.xen.counters.events import Event
from agent.targets.xen.counters.report import LOST_SAMPLES, CounterReport, Figure, Label, Overflow
from agent.targets.xen.host import Host
from hypercall import xenoprof
from hypercall.domains import get_domain
from hypercall.xen import HypercallError, Xen
from hypercall.xenoprof import CounterConfig, Profiler, SampleRing

_IN_USE = "xenoprof is in use by another profiler, and a host can run only one. Stop that first"
_COUNTERS_TAKEN = (
    "xenoprof cannot have the counters while vPMU or Xen's NMI watchdog uses them. "
    "Boot Xen without vpmu= and watchdog"
)


class XenoprofUnavailableError(AgentError):
    """The message is a clause that says why."""


class XenoprofInUseError(AgentError):
    """Someone else has it, for now."""


def require_xenoprof(xen: Xen) -> bool:
    """Changes nothing, and so cannot tell if it knows the CPU. Says whether it is in use."""
    try:
        return xenoprof.in_use(xen)
    except HypercallError as error:
        reason = _why_absent(xen) if error.errno == errno.ENOSYS else str(error)
        raise XenoprofUnavailableError(reason) from None


def _why_absent(xen: Xen) -> str:
    if (dom0 := get_domain(xen, 0)) and dom0.hvm:
        return "only a PV dom0 can use xenoprof, and this one is PVH"
    if xen.version >= (4, 22):
        return "xenoprof was removed in Xen 4.22"
    return "this Xen was built without xenoprof (CONFIG_XENOPROF, off by default from 4.18)"


def claim_xenoprof(host: Host) -> Claim:
    claim = ownership.acquire(host, ownership.XENOPROF)
    if claim is None:
        raise XenoprofInUseError(_IN_USE)
    return claim


def probe(host: Host) -> Profiler:
    """Set xenoprof up and shut it down again. What is returned only describes the CPU."""
    xen = host.xen
    require_xenoprof(xen)
    claim = claim_xenoprof(host)
    try:
        return _initialise(xen, claim)
    finally:
        ownership.undo(xen, claim)
        claim.drop()


def _initialise(xen: Xen, claim: Claim) -> Profiler:
    if xenoprof.in_use(xen):
        raise XenoprofInUseError(_IN_USE)
    ownership.arm(claim)
    try:
        profiler = Profiler(xen)
    except HypercallError as error:
        if error.errno == errno.ENODEV:
            raise XenoprofUnavailableError(
                "xenoprof does not support this CPU (nor any AMD Zen)"
            ) from None
        raise
    if profiler.cpu_type.startswith("i386/p4"):
        raise XenoprofUnavailableError("the Pentium 4's events are not supported")
    return profiler


def counters_for(profiler: Profiler, events: Sequence[Event]) -> list[CounterConfig]:
    if len(events) > profiler.counters:
        raise AgentError(f"this CPU counts at most {profiler.counters} events at once")
    amd = profiler.cpu_type.startswith("x86-64/")
    for event in events:
        if event.code(amd) > 0xFFFF:
            raise AgentError(
                f"xenoprof cannot count {event.name}: it takes only a unit mask and an 8-bit "
                "event, as in r412e"
            )
    return [CounterConfig(event.code(amd), event.period) for event in events]


class OverflowSampler:
    """Xen takes no new domain while it samples, so to change them, `close` and `start` again."""

    def __init__(self, xen: Xen, claim: Claim, events: Sequence[Event]) -> None:
        self._xen = xen
        self._claim = claim
        self._events = events
        self._profiler: Profiler | None = None
        self._rings: dict[int, list[SampleRing]] = {}
        self._polled = 0

    def start(self, domain_ids: Iterable[int]) -> None:
        self._profiler = profiler = _initialise(self._xen, self._claim)
        try:
            for domain_id in domain_ids:
                self._rings[domain_id] = self._add(profiler, domain_id)
            profiler.start(counters_for(profiler, self._events))
        except HypercallError as error:
            if error.errno == errno.EBUSY:
                raise AgentError(_COUNTERS_TAKEN) from None
            raise
        self._polled = self._xen.transport.now()

    def stop(self) -> None:
        """One more `poll` takes the last samples."""
        if self._profiler:
            self._profiler.stop()

    def close(self) -> None:
        self._rings.clear()
        if self._profiler:
            self._profiler.unmap()
            self._profiler = None
        ownership.undo(self._xen, self._claim)

    def poll(self, report: CounterReport) -> None:
        before, self._polled = self._polled, self._xen.transport.now()
        for domain_id, rings in self._rings.items():
            for ring in rings:
                self._drain(ring, domain_id, range(before, self._polled), report)

    def _drain(self, ring: SampleRing, domain_id: int, span: range, report: CounterReport) -> None:
        entries, lost = ring.drain()
        # On AMD, Xen also logs any counter that merely looks overflowed, enabled or not.
        entries = [entry for entry in entries if entry[2] < len(self._events)]
        counts = [0] * len(self._events)
        for index, (address, mode, event) in enumerate(entries):
            counts[event] += 1
            time, in_xen = span.start + len(span) * index // len(entries), mode == xenoprof.MODE_XEN
            report.overflows.append(Overflow(time, domain_id, ring.vcpu, event, address, in_xen))
        for (name, period), count in zip(self._events, counts, strict=True):
            report.figures[Figure(domain_id, ring.vcpu, name, Label.SAMPLED)] += count * period
        report.figures[Figure(domain_id, ring.vcpu, LOST_SAMPLES)] += lost

    @staticmethod
    def _add(profiler: Profiler, domain_id: int) -> list[SampleRing]:
        try:
            return profiler.add_domain(domain_id)
        except HypercallError as error:
            if error.errno != errno.EINVAL:
                raise
            return []  # it has just gone, as the next look at it will show
