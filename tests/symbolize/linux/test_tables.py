"""Finding a kernel, and reading the tables that it carries."""

import pytest

from symbolize.linux.btf import Btf
from symbolize.linux.kernel import LINKED_AT
from tests.symbolize.linux.crafted import BUILD_ID, FUNCTIONS, TEXT, Linux, at
from tests.symbolize.linux.formats import Types


@pytest.mark.parametrize("version", [(5, 10), (6, 2), (6, 12), (6, 15), (7, 0)])
def test_each_layout_of_kallsyms_names_every_function(version):
    system = Linux(version).attach()
    assert [system.module.function_at(at(name)).name for name in FUNCTIONS] == list(FUNCTIONS)
    assert system.kernel.release == "{}.{}.0-test".format(*version)
    assert system.notes == ()


def test_the_kernel_is_recorded_at_its_link_addresses_and_with_its_build_id():
    info = Linux().attach().module.info()
    assert (info.start - info.bias, info.build_id) == (LINKED_AT, BUILD_ID.hex())


def test_another_system_is_not_taken_for_linux():
    guest = Linux()
    guest.ram[:] = guest.ram.replace(b"0\x001\x002\x00", bytes(6))
    assert guest.attach() is None


def test_a_unikernel_is_told_apart_by_its_registers_alone():
    guest = Linux()
    guest.gs_base, guest.map_frames = TEXT % 2**32, None
    assert guest.attach() is None


def test_btf_follows_typedefs_and_anonymous_members():
    structs = {"inner": "a b[7] flag:bit", "hidden": "x y:inner", "outer": "first :hidden"}
    types = Types(structs, ordered=structs)
    btf = Btf(types.btf())
    assert btf.bit_offset("outer.y.b") == 8 * 24
    assert btf.bit_offset("outer.y.flag") == 8 * 80 + 3
    assert (btf.length("outer.y.b"), btf.size("outer")) == (7, 88)
    assert [btf.bit_offset(path) for path in ("outer.b", "outer.x.y", "absent.x")] == [None] * 3


def test_a_struct_that_contains_itself_ends_the_search():
    data = bytearray(Types({"inner": "a", "outer": ":inner"}).btf())
    # The typedef, which is the third type, now names the struct that uses it.
    data[data.index(b"\0\0\0\x08\x02\0\0\0") + 4] = 4
    assert Btf(bytes(data)).bit_offset("outer.a") is None
