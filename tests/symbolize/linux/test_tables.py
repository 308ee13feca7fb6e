"""Finding a kernel, and reading the tables that it carries."""

from itertools import count

import pytest

from agent.targets.xen.linux.reader import find_linux
from hypercall.guest_memory import GuestMemory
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


@pytest.mark.parametrize("reads_before", [0, 300, 515])
def test_a_search_starts_again_when_a_boot_trims_the_image(reads_before):
    guest, spare, reads, fetches = Linux(), TEXT + (32 << 20), count(), count()
    guest.write_words(spare, 1)

    class Booting(GuestMemory):
        def read(self, address, size):
            if next(reads) == reads_before:
                guest.unmap_page(spare)
                self.unmap()
            return super().read(address, size)

    context = guest.context(gs_base_kernel=guest.gs_base)

    def read_context():
        assert next(fetches) < 1100, "each of these pauses the guest"
        return context

    kernel, _ = find_linux(Booting(guest, 0, True), True, read_context)
    assert next(reads) > reads_before
    assert (kernel.build_id, kernel.lacks) == (BUILD_ID, "")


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
