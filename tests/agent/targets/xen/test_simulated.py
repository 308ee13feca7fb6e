"""Sampling a domain, against the simulator's exact truth."""

import shutil
from types import SimpleNamespace

import pytest

from agent.base.units import MILLISECOND, SECOND
from agent.targets.xen.idling import idle_addresses
from agent.targets.xen.subject import wait_for_domain
from hypercall.xen import Xen
from sim.host import SimulatedHost
from symbolize.unwind.end import End
from tests import guests
from tests.agent.targets.xen.simulated import create, sample


@pytest.fixture
def host():
    return SimulatedHost(0)


def test_an_idle_guest_is_never_paused(host):
    domain = create(host, "c-idle")
    assert sample(host).samples == []
    assert domain.pauses == 0


def test_an_operators_pause_is_left_alone(host):
    domain = create(host, "c-split")
    host.xl.at(100 * MILLISECOND, lambda: host.xl.pause(domain))
    run = sample(host)
    assert domain.pause_count == 1
    assert max(sample.time for sample in run.samples) < 103 * MILLISECOND


@pytest.mark.parametrize(
    ("action", "ending"),
    [("destroy", "destroyed"), ("crash", "crashed"), ("reboot", "rebooted")],
)
def test_the_domains_end_ends_the_run_and_leaves_no_zombie(host, action, ending):
    domain = create(host, "c-split")
    host.xl.at(100 * MILLISECOND, lambda: getattr(host.xl, action)(domain))
    run = sample(host, None)
    assert run.ending == ending
    assert len(run.samples) > 80
    assert domain.id not in host.xl.domains


def test_a_new_domain_with_the_same_id_is_not_touched(host):
    domain, successors = create(host, "c-idle"), []

    def replace():
        host.xl.destroy(domain)
        host.xl.next_id = domain.id
        successors.append(create(host, "c-split", "other"))

    host.xl.at(100 * MILLISECOND, replace)
    assert sample(host).ending == "destroyed"
    assert (successors[0].id, successors[0].pauses) == (domain.id, 0)


def test_page_tables_that_change_are_followed(host):
    create(host, "c-remap", speed=40)
    run = sample(host)
    assert {sample.end for sample in run.samples} == {End.ROOT}


def test_a_stack_in_unbacked_memory_is_truncated(host):
    domain = create(host, "c-split")
    domain.unbacked.add(Xen(host).vcpu_context(domain.id, 0).user_regs__rsp >> 12)
    assert {sample.end for sample in sample(host).samples} == {End.UNREADABLE}


def test_a_deep_stack_takes_few_mappings_and_a_hole_beside_it_does_no_harm(host):
    domain = create(host, "c-very-deep", head_start=200_000)
    counts = []
    host.xl.at(100 * MILLISECOND, lambda: counts.append(host.mappings))
    assert {sample.end for sample in sample(host).samples} == {End.ROOT}
    assert counts[0] <= 4
    leaf = Xen(host).vcpu_context(domain.id, 0).user_regs__rsp >> 12
    domain.unbacked.update(range(leaf - 32, leaf - 1))
    assert {sample.end for sample in sample(host).samples} == {End.ROOT}


def test_mappings_in_use_are_renewed_between_pauses(host, monkeypatch):
    domain = create(host, "c-split", speed=0.01)
    map_frames, paused = host.map_frames, []

    def note_mapping(*arguments):
        paused.append(domain.pause_count)
        return map_frames(*arguments)

    host.xl.at(SECOND, lambda: monkeypatch.setattr(host, "map_frames", note_mapping))
    assert {sample.end for sample in sample(host, 25 * SECOND, frequency=9).samples} == {End.ROOT}
    assert len(paused) >= 2 and not any(paused)
    assert host.mappings == 0


def test_frames_that_are_already_populated_cost_none_of_the_reserve(host):
    settings = {"head_start": 200_000, "on_demand_pages": 1000, "on_demand_cache": 160}
    domain = create(host, "c-very-deep", **settings)
    run = sample(host)
    assert {sample.end for sample in run.samples} == {End.ROOT}
    assert not run.notes
    assert not domain.populated


def test_mapping_the_same_frames_again_costs_no_more_of_the_reserve(host):
    create(host, "c-split", speed=0.01, on_demand_pages=1000, on_demand_cache=160)
    assert {sample.end for sample in sample(host, 45 * SECOND, frequency=1).samples} == {End.ROOT}


def test_a_pv_guest_idles_in_its_block_hypercall():
    page = SimpleNamespace(address=0x2000)
    image = SimpleNamespace(
        text_ranges=[(0x100, 0x110)],
        read=lambda start, size: bytes.fromhex("4989f4 83fbf4 fbf4 b81d0000000f05 c3"),
        symbols=SimpleNamespace(find={"hypercall_page": page}.get),
    )
    assert idle_addresses(image, hvm=True) == {0x108}
    assert idle_addresses(image, hvm=False) == {0x10F, 0x23AA}


def test_a_deleted_kernel_is_read_from_the_guest(host, tmp_path):
    kernel = shutil.copy(guests.build("c-split"), tmp_path / "web.xen")
    host.xl.create("web", kernel, head_start=100_000)
    kernel.unlink()
    run = sample(host)
    assert "web.xen was not found, so stacks and names come from the guest's" in run.notes[0]
    assert {sample.end for sample in run.samples} == {End.ROOT}


def test_wait_returns_once_the_domain_is_built(host):
    host.xl.at(SECOND, lambda: create(host, "c-split", built=False))
    domain = wait_for_domain(Xen(host), "web", lambda: False)
    assert host.domain_config(domain.id, domain.uuid)
    assert host.now() < SECOND + 20 * MILLISECOND
