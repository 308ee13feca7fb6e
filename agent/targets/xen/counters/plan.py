"""Chooses where figures are to come from, and refuses events that this host cannot give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from agent.base.errors import AgentError
from agent.targets.xen.counters import overflows, vpmu
from agent.targets.xen.counters.events import Event
from agent.targets.xen.host import Host
from hypercall import xenoprof
from hypercall.domains import Domain
from hypercall.xen import Xen


@dataclass(frozen=True)
class Plan:
    domains: Sequence[Domain]
    events: Sequence[Event] = ()
    duration: int | None = None
    vpmu_readers: Mapping[int, int] = field(default_factory=dict)
    """The dom0 vCPU for each physical CPU. Without any, events come from xenoprof."""

    @property
    def needs_xenoprof(self) -> bool:
        return bool(self.events and not self.vpmu_readers)


def make_plan(
    host: Host,
    domains: Sequence[Domain],
    events: Sequence[Event] = (),
    duration: int | None = None,
    addresses: bool = False,
) -> Plan:
    """With `addresses`, the events must come as overflow samples, and not only as counts."""
    if not events:
        return Plan(domains, events, duration)
    # vPMU comes first, since whoever set its mode to `all` meant it to be used.
    try:
        vpmu.require_mode_all(host.xen)
    except vpmu.VpmuUnavailableError as reason:
        otherwise = f"`stat --event` can also count with vPMU, but {reason}"
    else:
        if not addresses:
            return Plan(domains, events, duration, _vpmu_readers(host.xen, domains))
        otherwise = "vPMU cannot tell whose a sample is, but `stat --event` counts with it"
    try:
        profiler = overflows.probe(host)
    except overflows.XenoprofUnavailableError as reason:
        names = ", ".join(event.name for event in events)
        raise AgentError(
            f"cannot {'sample on' if addresses else 'count'} {names}: {reason}. {otherwise}. "
            "Without --event, `record` samples on a timer, and `stat` gives times and switches"
        ) from None
    if len(domains) > xenoprof.MAX_DOMAINS:
        raise AgentError(f"xenoprof samples at most {xenoprof.MAX_DOMAINS} guests at once")
    overflows.counters_for(profiler, events)
    return Plan(domains, events, duration)


def _vpmu_readers(xen: Xen, domains: Sequence[Domain]) -> dict[int, int]:
    try:
        return vpmu.readers_for(xen, domains)
    except vpmu.VpmuUnavailableError as reason:
        raise AgentError(f"cannot count with vPMU: {reason}") from None
