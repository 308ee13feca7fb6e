"""Random schedules on the simulator, with its counters read straight off the simulated hardware."""

from random import Random

from agent.targets.xen.counters.ledger import READING, Ledger
from hypercall.xentrace_records import Runstate, change, vcpu_key
from sim.counters.pmu import EVENTS, WIDTH
from sim.host import SimulatedHost

MS = 1_000_000
# A nanosecond is so many ticks that each change within it can have a tick of its own.
TICKS_PER_NS = 2**20


def key_of(vcpu):
    return vcpu_key(vcpu.domain.id, vcpu.number)


class Feed:
    """Each CPU's records from now on, with a reading at every switch if `dense`."""

    def __init__(self, host, dense):
        self.host = host
        self.rings = [[] for _ in host.scheduler.current]
        self.tsc = self.start = self._next_tsc(0)
        self.first_counts = [host.pmu.counts(cpu) for cpu in range(len(self.rings))]
        self._dense = dense
        for vcpu in host.scheduler.current:
            self.rings[vcpu.cpu].append((self.start, vcpu.cpu, change(0, 0), key_of(vcpu)))
        self.read_all()
        host.scheduler.listeners.append(self._follow)

    def read_all(self):
        self.tsc = self._next_tsc(self.tsc)
        for cpu in range(len(self.rings)):
            self._read(cpu)

    def replay(self, random, ledger_type=Ledger):
        """Deliver the rings in random pieces, settling now and then. Returns the usages."""
        ledger = ledger_type(len(self.rings), self.start, len(EVENTS), WIDTH)
        rings = [list(ring) for ring in self.rings]
        while any(rings):
            ring = random.choice([ring for ring in rings if ring])
            count = random.randrange(1, 20)
            ledger.add(ring[:count])
            del ring[:count]
            if random.random() < 0.3:
                ledger.settle(min((ring[0][0] - 1 for ring in rings if ring), default=0))
        ledger.settle(self.tsc)
        return ledger.take()

    def _next_tsc(self, last):
        return max(self.host.now() * TICKS_PER_NS, last + 1)

    def _read(self, cpu):
        self.rings[cpu].append((self.tsc, cpu, READING, self.host.pmu.read(cpu)))

    def _follow(self, vcpu, old, new):
        self.tsc = self._next_tsc(self.tsc)
        if self._dense and old is Runstate.RUNNING:
            self._read(vcpu.cpu)
        cpu = vcpu.cpu if Runstate.RUNNING in (old, new) else 0
        self.rings[cpu].append((self.tsc, cpu, change(old, new), key_of(vcpu)))


def random_schedule(seed, guests, cpus, dense=True):
    """Guests that sleep, compete, and are paused and moved at random. CPU 0 is dom0's."""
    random, host = Random(seed), SimulatedHost(seed, cpus + 1)
    feed = Feed(host, dense)
    domains = [
        host.xl.create(f"guest{number}", memory_mib=4, speed=random.choice([0.01, 0.01, 8.0]))
        for number in range(guests)
    ]
    for _ in range(25):
        host.sleep_until(host.now() + random.randrange(6 * MS))
        domain = random.choice(domains)
        if random.random() < 0.6:
            allowed = random.sample(range(1, cpus + 1), random.randint(1, cpus))
            host.xl.pin(domain.vcpus[0], set(allowed))
        else:
            (host.xl.unpause if domain.pause_count else host.xl.pause)(domain)
    feed.read_all()
    return feed
