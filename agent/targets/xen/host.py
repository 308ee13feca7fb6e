"""Opens the Xen host, real or simulated."""

from dataclasses import dataclass
from pathlib import Path

from agent.base.clock import Clock
from agent.sampling.samplers import GuardedSamplers, InlineSamplers, Samplers
from hypercall.xen import Xen


@dataclass(frozen=True)
class Simulation:
    seed: int = 0
    elf: Path | None = None
    rival: bool = False
    """Add a second guest, which competes for the first one's CPU."""


def open_xen(simulation: Simulation | None = None) -> Xen:
    if simulation:
        import sim

        return Xen(sim.open_host(simulation.seed, simulation.elf, rival=simulation.rival))
    from hypercall.native import NativeTransport

    return Xen(NativeTransport())


class _VirtualClock(Clock):
    def __init__(self, xen: Xen) -> None:
        self._host = xen.transport

    def now(self) -> int:
        return self._host.now()

    def sleep_until(self, deadline: int) -> None:
        self._host.sleep_until(deadline)


def clock_for(xen: Xen) -> Clock:
    return _VirtualClock(xen) if xen.transport.simulated else Clock()


def samplers_for(xen: Xen, seed: int = 0, paced: bool = False) -> Samplers:
    """`seed` and `paced` matter only in simulation: see `InlineSamplers`."""
    if xen.transport.simulated:
        return InlineSamplers(clock_for(xen), seed, paced)
    return GuardedSamplers()
