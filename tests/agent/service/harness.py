"""A daemon on a simulated host, which a test turns by hand on virtual time."""

import http.client
import resource
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from typing import NamedTuple

from agent.base.units import SECOND
from agent.profile.load import load_profile
from agent.service.config.reader import read_settings
from agent.service.daemon import Daemon
from agent.service.last_directories import LastDirectories
from agent.service.web.metrics import Metrics
from agent.targets.xen.host import VirtualHost
from sim.host import SimulatedHost
from tests.agent.service.scraping import Scrape

LISTEN = 'listen = "127.0.0.1:0"\n'


@contextmanager
def no_room(past=0):
    """Writing to a file fails in the kernel, as on a full disk. Python ignores SIGXFSZ."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (past, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: http.client.HTTPMessage


class Harness:
    def __init__(self, folder, cpus=4):
        self.host = SimulatedHost(cpus=cpus)
        self.xl = self.host.xl
        self.folder = folder
        self.directory = folder / "windows"
        self.config = folder / "agent.toml"
        self.daemon = None
        self.clock_error = 0
        """Is added to every date that the daemon reads."""

    def create(self, name, elf=None, **settings):
        """By default the guest runs slowly, which costs a test little and keeps it busy."""
        return self.xl.create(name, elf, **{"speed": 0.05, "memory_mib": 16, **settings})

    def start(self, config="", domains='["*"]'):
        self._write(config, domains)
        host = VirtualHost(self.host)
        unix_time = host.runner.clock.unix_time
        host.runner.clock.unix_time = lambda moment: unix_time(moment) + self.clock_error
        self.daemon = Daemon(
            host, self._read(), LastDirectories(self.folder / "state", self.config)
        )
        # The daemon leaves a guest alone until it has run.
        self.host.sleep_until(self.host.now() + SECOND // 100)

    def reload(self, config="", domains='["*"]'):
        self._write(config, domains)
        self.daemon.reload(self._read)

    def run(self, seconds):
        until = self.host.now() + seconds * SECOND
        while self.host.now() < until:
            self.daemon.turn()

    def stop(self):
        if self.daemon:
            self.daemon.close()
            self.daemon = None

    def profiled(self):
        return {guest.domain.name: guest.domain.id for guest in self.daemon.watcher.guests}

    def windows(self, name="*"):
        return sorted(self.directory.glob(f"*Z/{name}.*.unikprof"))

    def profile(self, name="*"):
        return load_profile(self.windows(name))

    def metrics(self):
        return Scrape(Metrics(self.daemon.totals, self.daemon.storage, True).render())

    def request(self, page, method="GET", tls=None, **headers):
        address = self.daemon.web.address
        if tls:
            connection = http.client.HTTPSConnection(*address, timeout=60, context=tls)
        else:
            connection = http.client.HTTPConnection(*address, timeout=60)
        with closing(connection):
            connection.request(method, page, headers=headers)
            response = connection.getresponse()
            return Reply(response.status, response.read(), response.headers)

    def while_running(self, work, *arguments):
        """Turns the daemon until `work`, in another thread, is done."""
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(work, *arguments)
            while not future.done():
                self.daemon.turn()
                wait([future], 0.01)
            return future.result()

    def _write(self, config, domains):
        self.config.write_text(f"domains = {domains}\n{config}\n")

    def _read(self):
        return read_settings(self.config, self.directory)
