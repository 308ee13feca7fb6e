"""Snapshots of a simulated domain."""

from contextlib import closing

import pytest

from agent.base.errors import AgentError
from agent.targets.image_options import ImageOptions
from agent.targets.xen.host import VirtualHost
from agent.targets.xen.subject import DomainSubject
from hypercall.domains import NoSuchDomainError, find_domain
from hypercall.xen import Xen
from sim.host import SimulatedHost
from tests.agent.targets.xen.test_simulated import create


def always(memory, threads):
    return True


def open_source(host):
    virtual = VirtualHost(host)
    domain = find_domain(virtual.xen, "web", preserved_too=True)
    return closing(DomainSubject(virtual, domain, ImageOptions()).open_source())


def leaf(snapshot):
    return snapshot.modules[0].function_at(snapshot.threads[0].stack[0]).name


@pytest.fixture
def host():
    return SimulatedHost(0)


def test_it_waits_for_a_ready_moment_and_copies_the_memory_of_that_moment(host):
    domain = create(host, "c-split", memory_mib=4)
    seen = []
    with open_source(host) as source:
        module = source.glance().modules[0]

        def in_encrypt(memory, threads):
            top = threads[0].registers[7] - 64
            seen.append((top, memory.read(top, 64)))
            return module.function_at(threads[0].stack[0]).name == "encrypt"

        snapshot = source.take(in_encrypt)
    host.sleep_until(host.now() + 10_000_000)
    assert (leaf(snapshot), snapshot.ready) == ("encrypt", True)
    assert domain.pauses == len(seen) > 1
    assert snapshot.memory.read(seen[-1][0], 64) == seen[-1][1] != seen[0][1]
    assert 2 << 20 < snapshot.copied <= 3 << 20 and snapshot.pause > 0
    assert (domain.pause_count, host.mappings) == (0, 0)


def test_a_guest_that_is_never_ready_is_copied_all_the_same(host):
    domain = create(host, "c-idle", memory_mib=4)
    with open_source(host) as source:
        snapshot = source.take(lambda memory, threads: False)
    assert not snapshot.ready and snapshot.copied and snapshot.threads[0].idle
    assert domain.pause_count == 0


def test_an_operators_pause_stays_and_is_not_waited_out(host):
    domain = create(host, "c-split", memory_mib=4)
    host.xl.pause(domain)
    with open_source(host) as source:
        assert not source.take(lambda memory, threads: False).ready
    assert (domain.pauses, domain.pause_count) == (2, 1)


def test_a_failure_in_the_pause_releases_the_guest(host):
    domain = create(host, "c-split", memory_mib=4)
    with open_source(host) as source, pytest.raises(ZeroDivisionError):
        source.take(lambda memory, threads: 1 / 0)
    assert (domain.pauses, domain.pause_count, host.mappings) == (1, 0, 0)


def test_frames_that_the_guest_gave_back_are_holes(host):
    domain = create(host, "c-split", memory_mib=4)
    domain.unbacked |= {0x300, 0x302}
    with open_source(host) as source:
        memory = source.take(always).memory
    present = [memory.word(frame << 12) is not None for frame in range(0x2FF, 0x304)]
    assert present == [True, False, True, False, True]


def test_nothing_is_populated_on_demand(host):
    domain = create(host, "c-split", on_demand_pages=4096, on_demand_cache=1024)
    with open_source(host) as source, pytest.raises(AgentError, match="populated on demand"):
        source.take(always)
    assert (domain.populated, domain.pauses) == (set(), 0)


def test_a_preserved_domain_is_read_in_place_and_cannot_be_sampled(host):
    domain = create(host, "c-split", preserve=True)
    host.xl.crash(domain)
    with open_source(host) as source:
        snapshot = source.take(always)
        assert snapshot.memory.word(snapshot.threads[0].registers[7]) is not None
    assert (snapshot.ending, snapshot.pause, domain.pauses, host.mappings) == ("crashed", 0, 0, 0)
    with pytest.raises(NoSuchDomainError, match=f"has crashed.*dump --domain {domain.id}"):
        find_domain(Xen(host), "web")
    successor = create(host, "c-split")
    assert find_domain(Xen(host), "web", preserved_too=True).id == successor.id
