"""Ways to get a lab: boot one, or share one that stays up between test runs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from tests.cache import BUILD, locked
from tests.lab.errors import LabError
from tests.lab.lab import Lab
from tests.lab.machine import THREE_CPUS, TWO_CPUS, Cpus, Machine
from tests.lab.product import build_wheel
from tests.lab.releases import RELEASES, SHARED_VERSIONS

_BOOT_TIMEOUT = 300.0


@contextmanager
def open_lab(version: str, *, hold_turn: bool = True) -> Iterator[Lab]:
    """Boot a lab and install a wheel or, under UNIKPROF_LAB, sync the persistent one."""
    shared = borrow if hold_turn else attach
    wheel = None if SHARED_VERSIONS else build_wheel()
    with (shared if SHARED_VERSIONS else boot)(version) as lab:
        lab.clean_up()
        lab.install(wheel)
        yield lab


@contextmanager
def open_steady_lab(version: str, scheduler: str = "credit2") -> Iterator[Lab]:
    """Boot a lab for timings, with one CPU for a guest and one for dom0."""
    wheel = build_wheel()
    with boot(version, TWO_CPUS._replace(scheduler=scheduler)) as lab:
        lab.install(wheel)
        yield lab


@contextmanager
def boot(version: str, cpus: Cpus = THREE_CPUS, *, persistent: bool = False) -> Iterator[Lab]:
    """Boot a lab with no product in it yet. A persistent one stays up, for `attach`."""
    with ExitStack() as shutdown, ExitStack() as resources:
        machine = Machine.start(RELEASES[version], cpus, persistent=persistent)
        shutdown.callback(machine.stop)
        channel = machine.open_channel(resources)
        channel.await_boot(_BOOT_TIMEOUT)
        lab = Lab(version, machine, channel)
        lab.clean_up()
        if persistent:
            _link(version).unlink(missing_ok=True)
            _link(version).symlink_to(machine.folder)
            shutdown.pop_all()
        yield lab


@contextmanager
def attach(version: str) -> Iterator[Lab]:
    """Connect to the persistent lab. Commands that are still running at the end are killed."""
    machine = persistent_machine(version)
    if not machine.is_running():
        raise LabError(f"no Xen {version} lab is running; try `python -m tests.lab up {version}`")
    with ExitStack() as resources:
        yield Lab(version, machine, machine.open_channel(resources))


@contextmanager
def borrow(version: str) -> Iterator[Lab]:
    """Have the persistent lab for a turn, and leave it clean for the next user."""
    with take_turn(version), attach(version) as lab:
        try:
            yield lab
        finally:
            lab.clean_up()


def take_turn(version: str) -> AbstractContextManager[None]:
    return locked(Path(f"{_link(version)}.lock"))


def persistent_machine(version: str) -> Machine:
    return Machine(_link(version).resolve())


def _link(version: str) -> Path:
    return BUILD / "lab" / f"running-{version}"
