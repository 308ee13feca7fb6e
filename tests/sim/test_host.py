import errno
import json

import pytest

import sim
from hypercall import layouts
from hypercall.domains import find_domain, get_domain, list_domains
from hypercall.errors import XenError
from hypercall.layouts import Domctl, Op
from hypercall.xen import HypercallError, Xen
from hypercall.xentrace_records import Runstate
from sim.host import SimulatedHost
from sim.toolstack import BUILD_TIME, CLEAN_UP_TIME, STAND_IN
from tests.guests import build
from tests.sim.helpers import domain_named

MS = 1_000_000


def wait(host, nanoseconds):
    host.sleep_until(host.now() + nanoseconds)


def refusal(call, *arguments):
    with pytest.raises((HypercallError, OSError)) as caught:
        call(*arguments)
    return caught.value.errno


def busy(host, name, **settings):
    return host.xl.create(name, build("c-split"), speed=0.1, **settings)


def history(seed):
    host = sim.open_host(seed, rival=True)
    xen, rips = Xen(host), []
    for _ in range(30):
        wait(host, MS)
        rips.append(xen.vcpu_context(1, 0).user_regs__rip)
    return rips


def test_the_seed_decides_everything():
    assert history(1) == history(1) != history(2)


@pytest.mark.parametrize("version", layouts.RELEASES)
def test_each_release_has_its_own_layouts_and_quirks(version):
    host = SimulatedHost(version=version)
    host.xl.next_id = 5
    host.xl.create("first"), host.xl.create("second")
    xen = Xen(host)
    assert [domain.name for domain in list_domains(xen)] == ["Domain-0", "first", "second"]
    if version < (4, 18):
        assert layouts.DOMAIN_INFO.parse(xen.domctl(Domctl.GETDOMAININFO, 2)).domain == 5
    else:
        assert refusal(xen.domctl, Domctl.GETDOMAININFO, 2) == errno.ESRCH
    xen.release = xen.release._replace(domctl_version=0x11)
    assert refusal(xen.domctl, Domctl.PAUSEDOMAIN, 5) == errno.EACCES


def test_an_unknown_release_can_be_simulated():
    with pytest.raises(XenError, match=r"Xen 4\.30"):
        Xen(SimulatedHost(version=(4, 30)))


def test_pauses_nest_and_stop_the_guests_clock():
    host = SimulatedHost()
    domain, xen = busy(host, "guest"), Xen(host)
    assert refusal(xen.domctl, Domctl.UNPAUSEDOMAIN, 1) == errno.EINVAL
    assert refusal(xen.domctl, Domctl.PAUSEDOMAIN, 0) == errno.EINVAL
    for _ in range(255):
        xen.domctl(Domctl.PAUSEDOMAIN, 1)
    assert refusal(xen.domctl, Domctl.PAUSEDOMAIN, 1) == errno.EOVERFLOW
    before = xen.vcpu_info(1, 0).cpu_time
    for _ in range(254):
        host.xl.unpause(domain)
    wait(host, MS)
    assert xen.vcpu_info(1, 0).cpu_time == before
    host.xl.unpause(domain)
    wait(host, MS)
    assert domain.cpu_time(host.now()) == before + MS


def test_a_multicall_goes_on_after_a_failed_entry():
    host = sim.open_host()
    xen, size = Xen(host), layouts.MULTICALL_ENTRY.size
    with xen.buffer(144, xen.domctl_request(Domctl.PAUSEDOMAIN, 1)) as pause:
        calls = [(Op.DOMCTL, 0), (Op.MULTICALL, 0), (63, 0), (Op.DOMCTL, pause.address)]
        entries = b"".join(
            layouts.MULTICALL_ENTRY.build(op=op, args=[first, *[0] * 5]) for op, first in calls
        )
        with xen.buffer(len(entries), entries) as region:
            assert host.hypercall(Op.MULTICALL, region.address, 4) == 0
            results = [layouts.MULTICALL_ENTRY.parse(region.view[i * size :]) for i in range(4)]
    assert [-entry.result for entry in results] == [errno.EFAULT, errno.EINVAL, errno.ENOSYS, 0]
    assert get_domain(xen, 1).paused


def test_mapped_frames_show_the_guests_memory_in_place():
    host = sim.open_host()
    ram = host.xl.domains[1].machine.ram.data
    region = host.map_frames(1, [0x900, 0x100])
    ram[0x900000] = 7
    assert (region.view[0], region.view[4096:].tobytes()) == (7, ram[0x100000:0x101000])
    assert region.view.readonly


def test_unbacked_frames_cannot_be_mapped():
    host = sim.open_host()
    host.xl.domains[1].unbacked.add(0x200)
    assert refusal(host.map_frames, 1, [0x100, 0x200]) == errno.EINVAL
    assert refusal(host.map_frames, 1, [1 << 20]) == errno.EINVAL
    assert refusal(host.map_frames, 9, [0]) == errno.ESRCH
    assert host.mappings == 0


def test_mapping_too_much_on_demand_memory_crashes_the_guest():
    host = SimulatedHost()
    domain = host.xl.create("guest", memory_mib=4, on_demand_pages=100, on_demand_cache=2)
    host.map_frames(1, [1024, 1025])
    assert Xen(host).pod_target(1).pod_entries == 98
    assert refusal(host.map_frames, 1, [1026]) == errno.EINVAL
    assert domain.shutdown == "crash"


def test_a_mapping_keeps_a_destroyed_domain_as_a_zombie():
    host = sim.open_host()
    xen, region = Xen(host), host.map_frames(1, [0x100])
    host.xl.destroy(host.xl.domains[1])
    zombie = get_domain(xen, 1)
    assert (zombie.state, zombie.name) == ("destroyed", "")
    assert any(region.view)
    region.close()
    assert get_domain(xen, 1) is None


def test_a_reboot_gives_a_new_id_whose_configuration_comes_late():
    host = sim.open_host()
    xen = Xen(host)
    old = find_domain(xen, "mirage-web")
    host.watch_store("@introduceDomain"), host.watch_store("@releaseDomain")
    assert host.store_events() == ["@introduceDomain", "@releaseDomain"]
    host.xl.at(5 * MS, lambda: host.xl.reboot(domain_named(host, "mirage-web")))
    host.sleep_until(5 * MS + CLEAN_UP_TIME - MS)
    assert (get_domain(xen, 1).state, host.store_events()) == ("rebooted", ["@releaseDomain"])
    wait(host, 2 * MS)
    new = find_domain(xen, "mirage-web")
    assert (new.id, new.uuid, new.paused) == (2, old.uuid, True)
    assert host.store_events() == ["@releaseDomain", "@introduceDomain"]
    assert host.domain_config(2, new.uuid) is None
    wait(host, BUILD_TIME)
    config = json.loads(host.domain_config(2, new.uuid).rstrip(b"\0"))
    assert config["b_info"]["kernel"] == str(STAND_IN)
    assert not get_domain(xen, 2).paused


def test_an_id_can_be_used_again():
    host = sim.open_host()
    host.xl.destroy(host.xl.domains[1])
    host.xl.next_id = 1
    assert host.xl.create("other").id == 1


def test_a_guest_gets_the_vcpus_that_it_starts():
    xen = Xen(sim.open_host(elf=build("c-smp")))
    assert get_domain(xen, 1).vcpus == 2
    assert xen.vcpu_info(1, 1).running


def test_a_vcpu_that_was_never_started_has_no_context():
    host = SimulatedHost()
    busy(host, "guest", vcpus=2)
    xen = Xen(host)
    assert not xen.vcpu_info(1, 1).online
    assert refusal(xen.vcpu_context, 1, 1) == refusal(xen.hvm_cpu, 1, 1) == errno.ENODATA
    assert refusal(xen.vcpu_context, 1, 2) == errno.EINVAL


@pytest.mark.parametrize(("name", "efer"), [("c-split", 0x501), ("c-32bit", 0)])
def test_efer_tells_the_paging_mode(name, efer):
    assert Xen(sim.open_host(elf=build(name))).hvm_cpu(1, 0).msr_efer == efer


def test_busy_guests_share_the_cpus_fairly_and_migrate():
    host = SimulatedHost(cpus=3)
    domains = [busy(host, f"guest{number}") for number in range(3)]
    places = set()
    host.scheduler.listeners.append(lambda vcpu, old, new: places.add((vcpu.domain.id, vcpu.cpu)))
    host.sleep_until(3000 * MS)
    times = [domain.cpu_time(host.now()) for domain in domains]
    assert sum(times) == 2 * 3000 * MS
    assert times == pytest.approx([2000 * MS] * 3, rel=0.02)
    assert places >= {(domain.id, cpu) for domain in domains for cpu in (1, 2)}


def test_a_guest_that_wakes_preempts_a_busy_one():
    host = SimulatedHost(cpus=2)
    busy(host, "busy")
    sleeper = host.xl.create("light", speed=40.0).vcpus[0]
    host.sleep_until(300 * MS)
    assert sleeper.times[Runstate.RUNNABLE] < sleeper.times[Runstate.BLOCKED] / 4


def test_pinning_moves_a_running_vcpu():
    host = SimulatedHost()
    vcpu = busy(host, "guest", cpus=frozenset({1})).vcpus[0]
    host.xl.pin(vcpu, {3})
    info = Xen(host).vcpu_info(1, 0)
    assert (info.cpu, info.running) == (3, True)
