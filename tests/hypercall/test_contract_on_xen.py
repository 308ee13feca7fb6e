from tests import guests
from tests.hypercall import test_contract


def test_real_xen_keeps_the_contract(lab):
    for name in "c-split", "c-idle", "c-deep", "c-light", "c-remap", "pv-split":
        guests.build(name)
    result = lab.pytest("tests/hypercall/test_contract.py", env={test_contract.ON_REAL_XEN: "1"})
    assert " passed" in result.stdout
