import pytest

from hypercall import layouts
from tests.debian import tree
from tests.hypercall.headers import complaints


def headers_of(suite):
    return tree(suite, ["libxen-dev"]) / "usr/include"


@pytest.mark.long
@pytest.mark.parametrize(("suite", "version"), [("bookworm", (4, 17)), ("trixie", (4, 20))])
def test_layouts_agree_with_xens_headers(suite, version):
    assert complaints(headers_of(suite), version) == ""


@pytest.mark.long
def test_another_releases_layouts_do_not_agree():
    errors = complaints(headers_of("bookworm"), (4, 15))
    assert "XEN_DOMCTL_INTERFACE_VERSION" in errors
    assert "sizeof(struct xen_domctl_getdomaininfo) == 104" in errors


def test_every_release_from_4_14_to_4_22_is_known():
    assert list(layouts.RELEASES) == [(4, minor) for minor in range(14, 23)]


def test_fields_that_are_not_given_are_zero():
    data = layouts.VCPU_INFO.build(cpu_time=0x0102)
    assert data == bytes(8) + b"\x02\x01" + bytes(14)
    assert layouts.VCPU_INFO.parse(data + b"more").cpu_time == 0x0102
