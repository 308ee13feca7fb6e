"""The life of the daemon's process, from its start to the signal that ends it."""

import gc
import logging
import signal
from collections.abc import Callable
from contextlib import closing

from agent import __version__
from agent.recovery import recover
from agent.service.config.settings import Settings
from agent.service.daemon import Daemon
from agent.targets.xen.host import Simulation, open_xen, samplers_for

log = logging.getLogger(__name__)


def run_daemon(read: Callable[[], Settings], simulate: bool, stopping: Callable[[], bool]) -> None:
    """`read` gives the settings, now and after each SIGHUP."""
    hang_ups: list[int] = []
    signal.signal(signal.SIGHUP, lambda number, _: hang_ups.append(number))
    settings = read()
    xen = open_xen(Simulation(rival=True) if simulate else None)
    for outcome in [] if simulate else recover(xen):
        log.log(logging.INFO if outcome.settled else logging.WARNING, "%s", outcome.message)
    host = "a simulated host" if simulate else f"Xen {xen.full_version()}"
    with closing(Daemon(xen, samplers_for(xen, paced=True), settings)) as daemon:
        log.info("unikprof %s on %s, storing in %s", __version__, host, settings.directory)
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
