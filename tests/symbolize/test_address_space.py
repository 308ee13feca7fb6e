"""Modules at their load addresses: which one is where, and what the walker makes of them."""

import pytest

from symbolize.address_space import AddressSpace, LoadedModule, PreparedImage
from symbolize.image import open_image
from symbolize.module_map import ModuleMap
from symbolize.unwind.end import End
from tests.symbolize import programs
from tests.symbolize.unwind.support import STACK, memory_of, registers, words

BIAS = 0x7F00_0000_0000


@pytest.fixture(scope="module")
def image():
    return open_image(programs.library())


def loaded(prepared, bias):
    _, size, address = prepared.segments[0]
    return LoadedModule(address + bias, address + size + bias, prepared, bias)


def test_a_newer_module_hides_an_older_one_only_where_they_overlap():
    old, new = LoadedModule(100, 200), LoadedModule(150, 300)
    modules = ModuleMap([old, new])
    found = [modules.at(address) for address in (99, 100, 149, 150, 299, 300)]
    assert found == [None, old, old, new, new, None]
    assert list(modules) == [old, new]


def test_a_module_that_is_wholly_covered_is_forgotten():
    first, other, second = LoadedModule(100, 200), LoadedModule(0, 50), LoadedModule(100, 201)
    assert list(ModuleMap([first, other, second, second])) == [other, second]


def test_only_an_image_that_comes_goes_or_moves_is_a_change(image):
    prepared = PreparedImage.of(image)
    here, there = loaded(prepared, BIAS), loaded(prepared, 2 * BIAS)
    space = AddressSpace(memory_of({}), [here])
    assert not space.set_modules([here, LoadedModule(0, 4096)])
    assert not space.set_modules([here, here._replace(start=here.end, end=here.end + 4096)])
    assert space.set_modules([there])
    assert space.set_modules([here, there])
    assert space.set_modules([])


def test_the_walker_follows_a_module_to_its_load_address(image):
    prepared = PreparedImage.of(image)
    call = next(
        start + offset
        for start, end in image.text_ranges
        if (offset := image.read(start, end - start).find(b"\xe8")) >= 0
    )
    pc, return_address = image.symbols.find("work").address + BIAS, call + 5 + BIAS
    space = AddressSpace(memory_of({STACK: words(return_address)}))
    start = registers(rip=pc, rsp=STACK)
    assert space.walker.walk(space.memory, start) == ([pc], End.LEAF_ONLY)
    space.set_modules([loaded(prepared, BIAS)])
    assert space.walker.walk(space.memory, start)[0][:2] == [pc, return_address - 1]
    space.set_modules([loaded(prepared, 2 * BIAS)])
    assert space.walker.walk(space.memory, start)[0] == [pc]


def test_the_bias_follows_from_where_the_file_is_mapped(image):
    prepared = PreparedImage.of(image)
    offset, size, address = prepared.segments[0]
    start = address + BIAS
    assert prepared.load_bias(start, start + size, offset) == BIAS
    assert prepared.load_bias(start, start + size, offset + size) is None


def test_another_image_at_the_same_address_is_told_apart(image):
    prepared, other = PreparedImage.of(image), open_image(programs.library("-O0"))
    assert prepared.is_loaded(lambda address, size: image.read(address - BIAS, size), BIAS)
    assert not prepared.is_loaded(lambda address, size: other.read(address - BIAS, size), BIAS)
    assert not prepared.is_loaded(lambda address, size: None, BIAS)
