import io
import random

import pytest

from agent.base.errors import AgentError
from agent.profile.load import load_profile
from agent.profile.resymbolize import resymbolize
from agent.recording.facts import Sample
from agent.recording.modules import Module
from agent.recording.recorder import Recorder
from symbolize.image import open_image
from symbolize.lookup import Names
from symbolize.match import mismatch
from symbolize.ocaml.frametable import read_frame_table
from symbolize.recover import MAX_IMAGE_SIZE, image_from_memory
from symbolize.runtimes import build_table
from tests import guests
from tests.agent.recordings import make_batch, make_header, pack_stack
from tests.cache import run_tool
from tests.symbolize.programs import PAGE, SOURCES, GuestMemory, kernel, strip
from tests.symbolize.unwind.support import symbol_for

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


def rebuilt_shop(folder, change):
    folder.mkdir()
    (folder / "shop.ml").write_text(change((SOURCES / "shop.ml").read_text()))
    link = ("-ccopt", "-no-pie -Wl,--build-id=none,--no-export-dynamic")
    run_tool("ocamlopt", "-g", *link, "shop.ml", "-o", "shop", cwd=folder)
    return folder / "shop"


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [lambda text: "\n" + text, lambda text: text.replace("Cart", "Cord")]
)
def test_a_rebuild_with_the_same_code_but_other_lines_or_names_is_found(change, tmp_path):
    running, other = rebuilt_shop(tmp_path / "a", str), rebuilt_shop(tmp_path / "b", change)
    assert open_image(running).text_hash == open_image(other).text_hash
    memory = GuestMemory(open_image(running))
    for path in (other, strip(other, tmp_path / "c/shop")):
        assert "other lines or names" in mismatch(open_image(path), memory.read)
    assert open_image(strip(running, tmp_path / "b/bare")).stripped


@pytest.mark.slow
def test_a_stripped_recording_is_not_named_by_a_build_whose_lines_have_moved(tmp_path):
    running = rebuilt_shop(tmp_path / "a", str)
    moved = rebuilt_shop(tmp_path / "b", lambda text: "\n" + text)
    bare = open_image(strip(running, tmp_path / "bare"))
    module = Module(bare.path, 0, 2**32, 0, Names(bare), bare)
    start = symbol_for(open_image(running), "camlShop__consume_").address
    call = next(at - 1 for at in read_frame_table(bare).return_addresses if at > start)
    stream = io.BytesIO()
    sample = Sample(0, 0, 1, 0, False, 0, pack_stack([call]))
    Recorder(stream, make_header(), [module]).add(make_batch([sample]))
    profile = load_profile([io.BytesIO(stream.getvalue())])
    assert all(place.function.symbol for place in resymbolize(profile, [running]).locations)
    with pytest.raises(AgentError, match=r"the call at shop.ml:4 is at shop.ml:5 there"):
        resymbolize(profile, [moved])


@pytest.mark.slow
@pytest.mark.parametrize("guest", ["ocaml4-split", "ocaml5-split"])
def test_data_that_lies_between_frame_tables_may_change(guest):
    image = open_image(guests.build(guest))
    memory = GuestMemory(image)
    for symbol in image.symbols.starting_with("caml"):
        if symbol.name.endswith("data_begin"):
            end = image.symbols.find(symbol.name.replace("data_begin", "data_end")).address
            memory.write(symbol.address, b"\xaa" * (end - symbol.address))
    assert mismatch(image, memory.read) is None
    assert not memory.untouched_read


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


def test_a_sparing_search_barely_touches_a_guest_without_eh_frame():
    image = open_image(guests.build("pv-split"))
    memory = GuestMemory(image)
    assert image_from_memory(memory.read, image.symbols.find("serve").address, sparing=True) is None
    assert len(memory.untouched_read) <= 24


@pytest.mark.parametrize("section", [".rodata", ".data"])
def test_long_runs_of_zeros_cost_an_ocaml_image_no_names(section, tmp_path):
    (tmp_path / "zeros.s").write_text(f".section {section}\n.skip {300 * PAGE}\n")
    run_tool("as", "--noexecstack", "zeros.s", "-o", "zeros.o", cwd=tmp_path)
    (tmp_path / "shop.ml").write_bytes((SOURCES / "shop.ml").read_bytes())
    flags = "-g", "-ccopt", "-Wl,--no-export-dynamic"
    run_tool("ocamlopt", *flags, "zeros.o", "shop.ml", "-o", "shop", cwd=tmp_path)
    full = open_image(tmp_path / "shop")
    bare = open_image(strip(tmp_path / "shop", tmp_path / "bare"))
    image = image_from_memory(GuestMemory(full).read, full.symbols.find("caml_program").address)
    names = [f.name for f in Names(image).functions() if f.line]
    assert any(name.startswith("Shop.") for name in names)
    assert names == [f.name for f in Names(bare).functions() if f.line]


def test_endless_memory_is_read_only_up_to_the_limit():
    sizes = []

    def read(address, size):
        sizes.append(size)
        return b"\x90" * size

    assert image_from_memory(read, 2**20) is None
    assert sum(sizes) <= MAX_IMAGE_SIZE
    assert image_from_memory(lambda address, size: None, 2**64 - 1) is None
