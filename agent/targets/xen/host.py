"""Opens the Xen host, real or simulated. Past this point, `simulated` is only a label."""

import time
from dataclasses import dataclass
from pathlib import Path

from agent.base.clock import Clock
from agent.supervise.runner import ForkingRunner, Runner
from hypercall.transport import Transport
from hypercall.xen import Xen


@dataclass(frozen=True)
class Simulation:
    seed: int = 0
    elf: Path | None = None
    rival: bool = False
    """Add a second guest, which competes for the first one's CPU."""
    paced: bool = False
    """Keep to real time, where a person watches or has to say when to stop."""


class Host:
    """Xen, with the runner for work against it."""

    simulated = False
    symbol_file: Path | None = Path("/proc/xen/xensyms")
    """Where Xen lists its own symbols."""

    def __init__(self, xen: Xen, runner: Runner) -> None:
        self.xen = xen
        self.runner = runner

    def connect(self) -> Xen:
        """For a worker, which must not use its parent's xenstore connection or buffers."""
        return open_xen()

    def close(self) -> None:
        self.xen.transport.close()


class VirtualHost(Host):
    """A host that lives in this process, and has a time of its own."""

    simulated = True
    symbol_file = None

    def __init__(self, transport: Transport, seed: int = 0, paced: bool = False) -> None:
        from agent.supervise.inline import InlineRunner

        super().__init__(Xen(transport), InlineRunner(_VirtualClock(transport), seed, paced))

    def connect(self) -> Xen:
        return self.xen


class _VirtualClock(Clock):
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._offset = 0

    def now(self) -> int:
        return self._transport.now()

    def sleep_until(self, deadline: int) -> None:
        self._transport.sleep_until(deadline)

    def unix_time(self, moment: int) -> int:
        """Virtual time may run ahead of the date, but never falls behind it."""
        self._offset = max(time.time_ns() - self.now(), self._offset)
        return moment + self._offset


def open_xen() -> Xen:
    from hypercall.native import NativeTransport

    return Xen(NativeTransport())


def open_host(simulation: Simulation | None = None) -> Host:
    if simulation is None:
        return Host(open_xen(), ForkingRunner())
    import sim

    transport = sim.open_host(simulation.seed, simulation.elf, rival=simulation.rival)
    return VirtualHost(transport, simulation.seed, simulation.paced)
