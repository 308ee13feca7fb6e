"""Samples a simulated domain into memory."""

from agent.base.units import SECOND
from agent.capture.source import Capture
from agent.capture.timer import TimerSource
from agent.recording.facts import Tally
from agent.targets.image_options import ImageOptions
from agent.targets.xen.host import VirtualHost
from agent.targets.xen.subject import DomainSubject
from hypercall.domains import find_domain
from tests import guests


class Collector:
    def __init__(self):
        self.samples, self.tally, self.facts = [], Tally(), set()

    def add_module(self, module):
        pass

    def add_facts(self, kind, value):
        self.facts.add((kind, value))

    def add(self, batch):
        self.samples += [sample for sample in batch.samples if not sample.idle]
        self.tally += batch.tally


def create(host, guest, name="web", **settings):
    settings = {"head_start": 100_000, "cpus": frozenset([1]), "memory_mib": 16, **settings}
    return host.xl.create(name, guests.build(guest), **settings)


def sample(host, duration=SECOND // 4, frequency=999, may_cost=False):
    virtual, collector = VirtualHost(host), Collector()
    subject = DomainSubject(virtual, find_domain(virtual.xen, "web"), ImageOptions())
    capture = Capture(subject, collector, frequency)
    TimerSource(virtual.runner, duration, may_cost).run([capture], lambda: False)
    collector.ending = capture.ending
    collector.notes = subject.notes
    collector.module = subject.module
    return collector
