"""A simulated Xen host that answers the same bytes as a real one."""

from pathlib import Path
from typing import TYPE_CHECKING

from sim.errors import SimulationError

if TYPE_CHECKING:
    from sim.host import SimulatedHost

DEFAULT_DOMAIN = "mirage-web"
RIVAL_DOMAIN = "mirage-dns"

# Enough for the OCaml runtime to start, which would take a good part of a second at our speed.
_HEAD_START = 3_000_000


def open_host(seed: int = 0, elf: Path | None = None, rival: bool = False) -> "SimulatedHost":
    """The host of `--simulate`: `mirage-web` runs `elf`, or else the stand-in that we ship.

    With `rival`, a second stand-in named `mirage-dns` competes with it for a CPU.
    """
    try:
        from sim.host import SimulatedHost
    except ModuleNotFoundError as error:
        raise SimulationError(
            f"the simulator needs {error.name}, which comes with the `sim` extra. In a checkout, "
            "run: pip install '.[sim]'"
        ) from None

    host = SimulatedHost(seed)
    cpus = frozenset([1]) if rival else None
    if elf:
        host.xl.create(DEFAULT_DOMAIN, elf, cpus=cpus, vcpus=None, head_start=_HEAD_START)
    else:
        host.xl.create(DEFAULT_DOMAIN, cpus=cpus)
    if rival:
        rates = (("instructions", 0.7), ("cache-misses", 0.008))
        host.xl.create(RIVAL_DOMAIN, cpus=cpus, speed=1.5, events_per_cycle=rates)
    return host
