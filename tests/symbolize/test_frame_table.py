import re
from unittest.mock import Mock

import pytest

from symbolize.image import open_image, parse_image
from symbolize.ocaml.frametable import RETURN_TO_C, read_frame_table
from symbolize.ocaml.x86_64.allocations import closures_made
from tests import guests
from tests.cache import run_tool
from tests.symbolize.programs import SOURCES, kernel, shop, strip


@pytest.mark.slow
@pytest.mark.parametrize("guest", ["ocaml4-split", "ocaml5-split"])
def test_the_table_is_found_by_shape_as_by_symbol(guest, tmp_path):
    full = read_frame_table(open_image(guests.build(guest)))
    bare = read_frame_table(open_image(strip(guests.build(guest), tmp_path / "bare")))
    assert len(full) > 3000
    assert RETURN_TO_C in full.frame_sizes
    assert list(full.return_addresses) == sorted(full.return_addresses)
    assert (bare.return_addresses, bare.frame_sizes) == (full.return_addresses, full.frame_sizes)


@pytest.mark.slow
@pytest.mark.parametrize("guest", ["ocaml4-split", "ocaml5-split"])
def test_lines_are_read_in_either_packing(guest):
    image = open_image(guests.build(guest))
    frames = read_frame_table(image)
    places = {place for address in frames.return_addresses for place in frames.places(address)}
    source = (guests.build(guest).parent / "split.ml").read_text().splitlines()
    line = next(n for n, text in enumerate(source, 1) if "] compress ()" in text)
    assert ("Split.compress", "split.ml", line) in places


@pytest.mark.slow
def test_frame_sizes_are_those_that_the_compiler_wrote(tmp_path):
    run_tool("ocamlopt", "-g", "-S", "-c", "-o", tmp_path / "shop.cmx", SOURCES / "shop.ml")
    table = (tmp_path / "shop.s").read_text().partition("camlShop__frametable:")[2]
    written = [int(size) & ~3 for size in re.findall(r"\.quad\s+\.L\d+\s+\.word\s+(\d+)", table)]
    image = open_image(shop())
    frames = read_frame_table(image)
    start, end = (image.symbols.find(f"camlShop__code_{x}").address for x in ("begin", "end"))
    addresses = [frames.return_addresses[index] for index in frames.calls_within(start, end)]
    assert len(written) > 10
    assert sorted(map(frames.frame_size, addresses)) == sorted(written)
    assert frames.frame_size(addresses[0] + 1) is None


@pytest.mark.slow
def test_pointers_that_only_relocations_hold_are_followed():
    """As lld links: the slots in the data are zero."""
    image = open_image(shop())
    content = bytearray(shop().read_bytes())
    address = image.symbols.find("caml_frametable").address
    segment = image.segment_at(address)
    offset = segment.file_offset + address - segment.address
    content[offset : offset + 16] = bytes(16)
    zeroed = read_frame_table(parse_image(bytes(content), shop()))
    assert zeroed.return_addresses == read_frame_table(image).return_addresses


@pytest.mark.slow
def test_a_name_that_any_number_of_functions_could_share_is_cut(tmp_path):
    (tmp_path / "a.ml").write_text(f"let[@inline never] {'f' * 2000} g = g () + 1")
    run_tool("ocamlopt", "-g", "-o", "a", "a.ml", cwd=tmp_path)
    frames = read_frame_table(open_image(tmp_path / "a"))
    names = {place[0] for address in frames.return_addresses for place in frames.places(address)}
    assert max(names, key=len) == "A." + "f" * 510


def test_an_impossibly_large_allocation_reads_no_code():
    frames = Mock(return_addresses=[0x1000], block_sizes=lambda index: [255] * 255)
    assert list(closures_made(image := Mock(), frames, 0)) == []
    assert image.mock_calls == []


def test_c_has_no_table(tmp_path):
    assert read_frame_table(open_image(strip(kernel(), tmp_path / "bare"))) is None


@pytest.mark.slow
def test_the_padding_after_the_runtimes_table_is_not_part_of_it():
    """On Solo5, the linker puts a variable there."""
    image = open_image(guests.build("ocaml5-split"))
    table = image.symbols.find("caml_system.frametable").address
    extents = read_frame_table(image).extents
    assert extents and not any(start <= table + 36 < end for start, end in extents)
