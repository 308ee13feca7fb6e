"""A simulated domain and its vCPUs: the state that Xen keeps for them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from hypercall.xentrace_records import Runstate
from sim.machine.requests import Request

if TYPE_CHECKING:
    from sim.machine.machine import Machine


@dataclass(frozen=True)
class GuestConfig:
    """What `xl create` would be given, and how fast the guest is to run."""

    name: str
    elf: Path
    vcpus: int | None = 1
    """None for as many as it starts during its head start."""
    memory_mib: int = 64
    cpus: frozenset[int] | None = None
    """The physical CPUs that it may use; None for any but dom0's."""
    speed: float = 10.0
    """Instructions per virtual microsecond, about a thousandth of a real CPU's."""
    head_start: int = 0
    """Instructions that it runs before its time starts, to skip its boot."""
    wake_time: int = 0
    """The CPU time that Xen takes to wake it, before its next instruction."""
    on_demand_pages: int = 0
    """Frames above its memory that are populated when first mapped."""
    on_demand_cache: int = 0
    """How many of those can be populated before Xen crashes the guest."""
    preserve: bool = False
    """Keep the domain once it has ended, as `on_crash` and `on_poweroff` can."""
    events_per_cycle: tuple[tuple[str, float], ...] = ()
    """Average rates of hardware events, where they differ from those in `sim.counters.pmu`."""


@dataclass(eq=False)
class Vcpu:
    domain: "SimulatedDomain"
    number: int
    cpu: int
    """Where it runs, or last ran."""
    affinity: frozenset[int]
    online: bool = False
    blocked: bool = False
    state: Runstate = Runstate.OFFLINE
    since: int = 0
    """When it entered `state`."""
    times: list[int] = field(default_factory=lambda: [0] * len(Runstate))
    """Nanoseconds in each state, up to `since`."""
    emulated: int = 0
    """The part of its CPU time whose instructions have been executed."""
    hypercall_ends_at: int = 0
    """The CPU time at which its last hypercall ends."""
    request: Request | None = None
    """What it will ask for once its CPU time reaches `emulated`."""

    def time_in(self, state: Runstate, now: int) -> int:
        return self.times[state] + (now - self.since if self.state is state else 0)

    def cpu_time(self, now: int) -> int:
        return self.time_in(Runstate.RUNNING, now)


@dataclass(eq=False)
class SimulatedDomain:
    id: int
    name: str
    uuid: str = "00000000-0000-0000-0000-000000000000"
    config: GuestConfig | None = None
    machine: "Machine | None" = None
    """None for dom0 and the idle domain, which run no code here."""
    vcpus: list[Vcpu] = field(default_factory=list)
    pause_count: int = 0
    """Xen's `controller_pause_count`."""
    pauses: int = 0
    """How often it has been paused."""
    shutdown: str | None = None
    fault: str = ""
    """Why the simulator crashed it."""
    dying: bool = False
    references: int = 0
    """What keeps a dying domain as a zombie, apart from mappings."""
    unbacked: set[int] = field(default_factory=set)
    """Frames that it has ballooned out."""
    populated: set[int] = field(default_factory=set)
    """The on-demand frames that have been populated."""

    @property
    def hvm(self) -> bool:
        return self.machine is not None and not self.machine.image.paravirtual

    @property
    def stopped(self) -> bool:
        return self.pause_count > 0 or self.shutdown is not None or self.dying

    def cpu_time(self, now: int) -> int:
        return sum(vcpu.cpu_time(now) for vcpu in self.vcpus)
