"""Opens the Xen host, real or simulated."""

from dataclasses import dataclass
from pathlib import Path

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


def samplers_for(xen: Xen, seed: int = 0, paced: bool = False) -> Samplers:
    """`seed` and `paced` matter only in simulation: see `InlineSamplers`."""
    if xen.transport.simulated:
        return InlineSamplers(xen.transport, seed, paced)
    return GuardedSamplers()
