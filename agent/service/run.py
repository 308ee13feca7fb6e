"""The life of the daemon's process, from its start to the signal that ends it."""

import gc
import logging
import signal
from collections.abc import Callable
from contextlib import closing

from agent import __version__
from agent.service.config.settings import Settings
from agent.service.daemon import Daemon
from agent.service.last_directories import LastDirectories
from agent.targets.xen.host import Simulation, open_host
from agent.targets.xen.recovery import recover

log = logging.getLogger(__name__)


def run_daemon(
    read: Callable[[], Settings],
    last_directories: LastDirectories,
    simulate: bool,
    stopping: Callable[[], bool],
) -> None:
    """`read` gives the settings, now and after each SIGHUP."""
    hang_ups: list[int] = []
    signal.signal(signal.SIGHUP, lambda number, _: hang_ups.append(number))
    settings = read()
    host = open_host(Simulation(rival=True, paced=True) if simulate else None)
    for outcome in recover(host):
        log.log(logging.INFO if outcome.settled else logging.WARNING, "%s", outcome.message)
    where = "a simulated host" if host.simulated else f"Xen {host.xen.full_version()}"
    with closing(Daemon(host, settings, last_directories)) as daemon:
        log.info("unikprof %s on %s, storing in %s", __version__, where, settings.directory)
        # Later collections then neither take long nor unshare these pages from the samplers.
        gc.freeze()
        daemon.notifier.ready()
        while not stopping():
            if hang_ups:
                hang_ups.clear()
                daemon.reload(read)
            daemon.turn()
        daemon.notifier.stopping()
    log.info("Stopped")
