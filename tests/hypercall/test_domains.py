import pytest

from hypercall import layouts
from hypercall.domains import find_domain, list_domains
from hypercall.errors import XenError
from hypercall.layouts import Op
from hypercall.transport import Transport
from hypercall.xen import Xen
from tests.hypercall.hosts import Simulated


@pytest.mark.parametrize("version", layouts.RELEASES, ids=str)
def test_each_release_is_listed_with_its_own_layouts(version):
    host = Simulated(version)
    for name in "web", "dns":
        host.transport.xl.create(name)
    assert [domain.name for domain in list_domains(host.xen)] == ["Domain-0", "web", "dns"]


def test_more_domains_than_one_call_returns_are_listed():
    host = Simulated()
    for number in range(70):
        host.transport.xl.create(f"guest-{number}", head_start=0)
    assert [domain.id for domain in list_domains(host.xen)] == list(range(71))


def test_a_domain_is_found_by_id_before_name():
    host = Simulated()
    for name in "2", "web", "300":
        host.transport.xl.create(name)
    assert [find_domain(host.xen, wanted).id for wanted in ("web", "2", "300")] == [2, 2, 3]


def test_two_domains_of_one_name_are_refused():
    host = Simulated()
    for _ in range(2):
        host.transport.xl.create("web")
    with pytest.raises(XenError, match=r"1 and 2 .* Give an id"):
        find_domain(host.xen, "web")


@pytest.mark.parametrize("minor", [13, 23])
def test_an_unknown_release_is_refused_before_any_other_call(minor):
    class Stranger(Transport):
        def hypercall(self, op, first, second):
            assert op == Op.XEN_VERSION
            return 4 << 16 | minor

    with pytest.raises(XenError, match=rf"Xen 4\.{minor}, .* supports Xen 4\.14 to 4\.22"):
        Xen(Stranger())
