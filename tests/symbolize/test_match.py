import random

import pytest

from symbolize.image import open_image
from symbolize.lookup import Names
from symbolize.match import mismatch
from symbolize.recover import MAX_IMAGE_SIZE, image_from_memory
from symbolize.runtimes import build_table
from tests import guests
from tests.symbolize.programs import PAGE, GuestMemory, kernel, strip

NO_CFI = ("--strip-all", "--remove-section=.eh_frame")


def booted(path):
    """The memory once Xen, the CPU and the guest have each written into the text."""
    image = open_image(path)
    memory = GuestMemory(image)
    noise = random.Random(1).randbytes

    def at(name):
        return image.symbols.find(name).address

    memory.write(at("shared_info"), noise(PAGE))
    memory.write(at("HYPERCALL_PAGE"), noise(PAGE))
    memory.write(at("boot_flag"), noise(8))
    for entry in range(512):
        memory.write(at("page_table") + 8 * entry, b"\xe3")
    for entry, access in [(1, b"\x9b"), (2, b"\x93")]:
        memory.write(at("descriptors") + 8 * entry + 5, access)
    return memory


@pytest.mark.parametrize("options", [("--keep-file-symbols",), ("--strip-all",), NO_CFI])
def test_what_is_rewritten_at_run_time_raises_no_alarm(options, tmp_path):
    image = open_image(strip(kernel(), tmp_path / "k", *options))
    assert mismatch(image, booted(kernel()).read) is None


def test_one_changed_constant_is_found_and_named():
    message = mismatch(open_image(kernel("-DSTEP=2")), booted(kernel()).read)
    assert message.endswith("differs from the guest's code at 0x4003, in sized")


@pytest.mark.parametrize("options", [("--remove-section=.eh_frame",), ("--strip-all",), NO_CFI])
def test_moved_code_is_found_with_or_without_symbols_and_cfi(options, tmp_path):
    image = open_image(strip(kernel("-DSHIFTED"), tmp_path / "k", *options))
    assert "differs" in mismatch(image, booted(kernel()).read)


def test_a_changed_byte_is_found_in_a_function_that_has_no_cfi():
    image, memory = open_image(kernel()), booted(kernel())
    memory.write(image.symbols.find("without_cfi").address + 20, b"\x01")
    assert mismatch(image, memory.read).endswith("in without_cfi")


def test_a_breakpoint_is_no_mismatch():
    image, memory = open_image(kernel()), booted(kernel())
    memory.write(image.symbols.find("sized").address, b"\xcc")
    assert mismatch(image, memory.read) is None


def test_a_page_that_cannot_be_read_is_passed_over_but_not_most_of_them():
    image, memory = open_image(kernel()), booted(kernel())
    assert mismatch(image, lambda a, n: memory.read(a, n) if a >= PAGE else None) is None
    assert "the guest has none" in mismatch(image, lambda address, size: None)


@pytest.mark.slow
def test_a_wrong_image_reads_next_to_nothing():
    memory = GuestMemory(open_image(guests.build("c-split")))
    assert mismatch(open_image(guests.build("ocaml5-split")), memory.read)
    assert len(memory.untouched_read) <= 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guest", "function"),
    [("c-split", "serve"), ("ocaml4-split", "caml_main"), ("ocaml5-split", "caml_program")],
)
def test_memory_yields_what_the_stripped_file_has(guest, function, tmp_path):
    full = open_image(guests.build(guest))
    bare = open_image(strip(guests.build(guest), tmp_path / "bare"))
    memory = GuestMemory(full)
    image = image_from_memory(memory.read, full.symbols.find(function).address)
    assert full.has_text_hash(image.text_hash)
    assert list(image.bounds.starts) == list(bare.bounds.starts)
    assert [f for f in Names(image).functions() if f.line] == [
        f for f in Names(bare).functions() if f.line
    ]
    assert build_table(image).rules
    assert len(memory.untouched_read) <= 32
    assert "--elf" in Names(image).advice


def test_the_hash_from_memory_leaves_out_what_was_rewritten():
    image = open_image(kernel())
    recovered = image_from_memory(booted(kernel()).read, image.symbols.find("work").address)
    assert image.has_text_hash(recovered.text_hash)
    assert not open_image(kernel("-DSTEP=2")).has_text_hash(recovered.text_hash)


def test_a_guest_without_eh_frame_yields_nothing_and_is_barely_touched():
    image = open_image(guests.build("pv-split"))
    memory = GuestMemory(image)
    assert image_from_memory(memory.read, image.symbols.find("serve").address) is None
    assert len(memory.untouched_read) <= 24


def test_endless_memory_is_read_only_up_to_the_limit():
    sizes = []

    def read(address, size):
        sizes.append(size)
        return b"\x90" * size

    assert image_from_memory(read, 2**20) is None
    assert sum(sizes) <= MAX_IMAGE_SIZE
    assert image_from_memory(lambda address, size: None, 2**64 - 1) is None
