"""Whatever an image or a list holds, the outcome is an answer or an ImageError."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symbolize.errors import ImageError
from symbolize.image import open_image, parse_image
from symbolize.lines import resolve
from symbolize.lookup import Names
from symbolize.match import mismatch
from symbolize.ocaml import mangling
from symbolize.recover import image_from_memory
from tests.symbolize.programs import GuestMemory, kernel, library, shop

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
patches = st.lists(
    st.tuples(
        st.integers(0, 2**16),
        st.integers(0, 2**24),
        st.sampled_from([b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f"]) | st.binary(max_size=4),
    ),
    min_size=1,
    max_size=8,
)


def damaged(path, areas, changes):
    content = bytearray(path.read_bytes())
    for choice, place, patch in changes:
        start, size = areas[choice % len(areas)]
        position = start + place % size
        content[position : position + len(patch)] = patch
    return bytes(content)


def use_fully(content, addresses):
    with suppress(ImageError):
        image = parse_image(content, Path("damaged"))
        names = Names(image)
        functions = {f for f in map(names.function_at, addresses) if f}
        assert len({f.name for f in functions}) == len({f.start for f in functions})
        for address in addresses:
            names.line_at(address)
        assert resolve(image, addresses, names).keys() <= set(addresses)
        assert names.advice is None or re.search("stripped|does not fully know", names.advice)
        assert len(image.text_hash) == 64
        mismatch(image, lambda address, size: bytes(size))


def addresses_in(image):
    return [start + 4 for start in image.bounds.starts[:40]] + [0]


@seeded
@given(st.sampled_from([kernel, library]), patches)
def test_damaged_headers_and_sections(build, changes):
    image = open_image(build())
    table_size = 64 * len(image.elf.sections)
    areas = [(16, 400), *[(image.elf.source.size - table_size, table_size)] * 8]
    areas += [(s.offset, s.size) for s in image.elf.sections if image.elf.section(s.name)]
    use_fully(damaged(build(), areas, changes), addresses_in(image))


@seeded
@given(st.sampled_from(["-gdwarf-2", "-gdwarf-5"]), patches)
def test_damaged_dwarf(version, changes):
    image = open_image(library(version))
    areas = [(s.offset, s.size) for s in image.elf.sections if s.name.startswith(".debug")]
    use_fully(damaged(library(version), areas, changes), addresses_in(image))


@pytest.mark.slow
@seeded
@given(patches)
def test_damaged_frame_table(changes):
    path = shop("-ccopt", "-no-pie")
    image = open_image(path)
    start, end, table = (
        image.symbols.find(name).address
        for name in ("camlShop__code_begin", "camlShop__code_end", "camlShop__frametable")
    )
    segment = image.segment_at(table)
    areas = [(segment.file_offset + table - segment.address, 800)]
    use_fully(damaged(path, areas, changes), range(start, end, 5))


@pytest.mark.slow
@seeded
@given(patches)
def test_damaged_guest_memory(changes):
    image = open_image(kernel())
    memory, (address, frames) = GuestMemory(image), image.section(".eh_frame")
    for _, place, patch in changes:
        memory.write(address + place % len(frames), patch)
    if recovered := image_from_memory(memory.read, image.symbols.find("work").address):
        use_fully(recovered.elf.source.read(0, recovered.elf.source.size, ""), addresses_in(image))


words = st.sampled_from(["0", "10", "f" * 16, "f" * 17, "0x20", "T", "d", "U", "_Z1", "\0", "\n"])
pieces = st.sampled_from([*"UFLMSIDu$._0135aA'", "__", "$$", "3e", "fun", "_code"])
symbols = st.builds(
    lambda start, rest: start + "".join(rest),
    st.sampled_from(["camlA", "_CamlU"]),
    st.lists(pieces),
)


@seeded
@given(st.lists(st.lists(words | symbols | st.text(max_size=4), max_size=5), max_size=12))
def test_any_symbol_list(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "fuzzed-symbols"
    path.write_text("\n".join(map(" ".join, [["10", "T", "first"], *lines])))
    with suppress(ImageError):
        functions = list(Names(None, [path]).functions())
        assert len({function.name for function in functions}) == len(functions)


@seeded
@given(symbols, st.sampled_from(["__", ".", "$"]))
def test_any_ocaml_symbol(symbol, separator):
    demangled = mangling.demangle(symbol, separator)
    assert demangled is None or mangling.family_of(symbol)
