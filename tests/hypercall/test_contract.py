"""What the code above the transport relies on. It runs here on the simulator, and in the lab's
dom0 on real Xen, so that the two cannot drift apart.
"""

import ctypes
import errno
import json
import os

import pytest

from hypercall import layouts
from hypercall.domains import get_domain, list_domains
from hypercall.guest_memory import open_memory
from hypercall.layouts import DomainFlag, Domctl, Op
from hypercall.pause import DomainPauser
from hypercall.pause_journal import JOURNAL
from hypercall.xen import HypercallError
from symbolize.image import open_image
from tests import guests
from tests.hypercall.hosts import Real, Simulated

ON_REAL_XEN = "UNIKPROF_REAL_XEN"
MISSING = 0x7000
A_WHILE = 30_000_000


@pytest.fixture(scope="module")
def host():
    opened = Real() if ON_REAL_XEN in os.environ else Simulated()
    yield opened
    opened.close()


@pytest.fixture(scope="module")
def busy(host):
    return host.create("c-split")


@pytest.fixture(scope="module")
def idle(host):
    return host.create("c-idle")


def refusal(call, *arguments):
    with pytest.raises(HypercallError) as caught:
        call(*arguments)
    return caught.value.errno


def runs(host, domain):
    before = get_domain(host.xen, domain.id).cpu_time
    host.let_run(A_WHILE)
    return get_domain(host.xen, domain.id).cpu_time > before


def memory_of(host, domain):
    control = host.xen.vcpu_context(domain.id, 0).ctrlreg
    memory = open_memory(host.xen, domain)
    memory.use_page_tables(control[0], control[3], control[4])
    return memory


def test_the_version_is_told(host):
    assert host.xen.full_version().startswith("{}.{}.".format(*host.xen.version))
    assert host.xen.physinfo().nr_cpus >= 2


def test_time_is_waited_for(host):
    deadline = host.transport.now() + A_WHILE
    host.transport.sleep_until(deadline)
    assert host.transport.now() >= deadline


def test_an_unknown_hypercall_is_enosys(host):
    assert host.transport.hypercall(63, 0, 0) == -errno.ENOSYS


def test_a_wrong_interface_version_is_eacces(host):
    request = layouts.DOMCTL.build(cmd=Domctl.GETDOMAININFO, interface_version=1)
    with host.xen.buffer(len(request), request) as buffer:
        assert host.transport.hypercall(Op.DOMCTL, buffer.address, 0) == -errno.EACCES


def test_buffers_are_zeroed_and_shared_with_a_child(host):
    with host.xen.buffer(100, b"\xff" * 100):
        pass
    with host.xen.buffer(100) as buffer:
        assert bytes(buffer.view[:100]) == bytes(100)
        if (child := os.fork()) == 0:
            buffer.view[0] = 7
            os._exit(0)
        os.waitpid(child, 0)
        assert buffer.view[0] == 7


def test_domains_are_listed_with_their_names(host, busy, idle):
    listed = {domain.name: domain for domain in list_domains(host.xen)}
    assert listed["Domain-0"].id == 0
    assert (listed["c-split"].hvm, listed["c-split"].vcpus) == (True, 1)
    assert listed["c-split"].uuid == busy.uuid != idle.uuid
    assert (listed["c-split"].state, listed["c-idle"].state) == ("running", "blocked")


def test_a_missing_domain_is_esrch(host):
    assert get_domain(host.xen, MISSING) is None
    assert refusal(host.xen.domctl, Domctl.PAUSEDOMAIN, MISSING) == errno.ESRCH
    assert refusal(host.xen.vcpu_info, MISSING, 0) == errno.ESRCH


def test_until_4_17_a_missing_id_gets_the_next_domain(host):
    gone, following = host.create("c-deep"), host.create("c-light")
    host.destroy(gone)
    assert host.eventually(lambda: get_domain(host.xen, gone.id) is None)
    if host.xen.version <= (4, 17):
        answer = host.xen.domctl(Domctl.GETDOMAININFO, gone.id)
        assert layouts.DOMAIN_INFO.parse(answer).domain == following.id
    else:
        assert refusal(host.xen.domctl, Domctl.GETDOMAININFO, gone.id) == errno.ESRCH
    host.destroy(following)


def test_vcpus_say_whether_they_are_blocked(host, busy, idle):
    working, sleeping = (host.xen.vcpu_info(domain.id, 0) for domain in (busy, idle))
    assert (working.online, working.blocked) == (1, 0)
    assert (sleeping.online, sleeping.blocked, sleeping.running) == (1, 1, 0)
    assert host.eventually(lambda: runs(host, busy))
    assert not runs(host, idle)
    assert refusal(host.xen.vcpu_info, busy.id, 1) == errno.EINVAL


def test_pauses_are_counted_and_never_go_below_zero(host, busy):
    for _ in range(2):
        host.xen.domctl(Domctl.PAUSEDOMAIN, busy.id)
    host.xen.domctl(Domctl.UNPAUSEDOMAIN, busy.id)
    assert get_domain(host.xen, busy.id).paused
    assert not host.xen.vcpu_info(busy.id, 0).running
    assert not runs(host, busy)
    host.xen.domctl(Domctl.UNPAUSEDOMAIN, busy.id)
    assert host.eventually(lambda: runs(host, busy))
    assert refusal(host.xen.domctl, Domctl.UNPAUSEDOMAIN, busy.id) == errno.EINVAL


def test_dom0_cannot_pause_itself(host):
    assert refusal(host.xen.domctl, Domctl.PAUSEDOMAIN, 0) == errno.EINVAL


def test_a_multicall_goes_on_after_a_failed_entry(host, busy):
    entry, size = layouts.MULTICALL_ENTRY, layouts.DOMCTL.size
    requests = b"".join(
        host.xen.domctl_request(command, busy.id)
        for command in (Domctl.UNPAUSEDOMAIN, Domctl.GETDOMAININFO)
    )
    with host.xen.buffer(len(requests), requests) as arguments:
        entries = b"".join(
            entry.build(op=Op.DOMCTL, result=99, args=[arguments.address + at, 0, 0, 0, 0, 0])
            for at in (0, size)
        )
        with host.xen.buffer(len(entries), entries) as calls:
            assert host.transport.hypercall(Op.MULTICALL, calls.address, 2) == 0
            results = [entry.parse(calls.view[at:]).result for at in (0, entry.size)]
    assert results == [-errno.EINVAL, 0]


def test_registers_point_into_the_image(host, busy, idle):
    rip = host.xen.vcpu_context(busy.id, 0).user_regs__rip
    assert open_image(guests.build("c-split")).is_text(rip)
    assert host.xen.hvm_cpu(busy.id, 0).msr_efer & 1 << 10
    halted_at = host.xen.vcpu_context(idle.id, 0).user_regs__rip
    assert open_image(guests.build("c-idle")).read(halted_at - 2, 2) == b"\xfb\xf4"


@pytest.mark.parametrize("guest", ["c-remap", "pv-split"])
def test_memory_is_read_through_the_guests_page_tables(host, guest):
    domain, image = host.create(guest), open_image(guests.build(guest))
    code = image.symbols.find("compress")
    memory = memory_of(host, domain)
    try:
        assert memory.read(code.address, code.size) == image.read(code.address, code.size)
        assert memory.read(0x7000_0000_0000, 8) is None
        assert memory.read(1 << 60, 8) is None
    finally:
        memory.unmap()
        host.destroy(domain)


def test_mappings_are_read_only_and_whole(host, busy):
    region = host.transport.map_frames(busy.id, [0x100, 0x101])
    assert region.view.readonly
    assert len(region.view) == 2 * layouts.PAGE_SIZE
    region.close()
    with pytest.raises(OSError, match="Errno"):
        host.transport.map_frames(busy.id, [0x100, 0x80000])


def test_ordinary_memory_is_not_populated_on_demand(host, busy):
    assert host.xen.pod_target(busy.id).pod_entries == 0


def test_a_mapping_keeps_a_destroyed_domain_as_a_zombie(host):
    domain = host.create("c-deep")
    region = host.transport.map_frames(domain.id, [0x100])
    host.destroy(domain)
    host.let_run(A_WHILE)
    assert get_domain(host.xen, domain.id).flags & DomainFlag.DYING
    region.close()
    assert host.eventually(lambda: get_domain(host.xen, domain.id) is None)


def test_the_configuration_names_the_kernel(host, busy):
    config = json.loads(host.transport.domain_config(busy.id, busy.uuid).rstrip(b"\0"))
    assert config["b_info"]["kernel"] == str(guests.build("c-split"))
    assert host.transport.domain_config(MISSING, busy.uuid) is None
    assert host.transport.read_store(f"/local/domain/{MISSING}/name") is None


def test_watches_fire_at_once_and_when_domains_come_and_go(host):
    def fires(path):
        return host.eventually(lambda: path in host.transport.store_events())

    for path in "@introduceDomain", "@releaseDomain":
        host.transport.watch_store(path)
        assert fires(path)
    domain = host.create("c-deep")
    assert fires("@introduceDomain")
    host.destroy(domain)
    assert fires("@releaseDomain")


def test_the_pauser_knows_what_it_holds(host, busy):
    journal = ctypes.create_string_buffer(JOURNAL.size)
    pauser = DomainPauser(host.xen, busy, ctypes.addressof(journal))
    assert pauser.poll()
    assert not pauser.held
    assert pauser.pause()
    assert pauser.held
    assert not runs(host, busy)
    pauser.release_if_held()
    assert not pauser.held
    assert not get_domain(host.xen, busy.id).paused

    assert pauser.pause()
    host.xen.domctl(Domctl.UNPAUSEDOMAIN, busy.id)
    assert not pauser.release(), "someone else's unpause must spoil the sample"
    pauser.close()
