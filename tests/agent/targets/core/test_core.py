"""A core file gives the same snapshot as the domain that it was made of, whatever is in it."""

import os
import random
from contextlib import closing, suppress

import pytest

from agent.base.errors import AgentError
from agent.targets.core.snapshot import CoreSource
from agent.targets.image_options import ImageOptions
from sim.host import SimulatedHost
from symbolize.errors import ImageError
from symbolize.unwind.end import End
from tests import guests
from tests.agent.targets.core.cores import core_of, sections_of
from tests.agent.targets.xen.test_simulated import create
from tests.agent.targets.xen.test_snapshot import always, open_source


def stopped(guest):
    host = SimulatedHost(0)
    host.xl.pause(create(host, guest, memory_mib=3))
    return host


@pytest.fixture(scope="module")
def sections():
    return sections_of(stopped("c-split"), "web")


def read_core(folder, content, elf=None):
    (folder / "core").write_bytes(content)
    with closing(CoreSource(folder / "core", ImageOptions(elf))) as source:
        return source.take(always)


@pytest.mark.parametrize("guest", ["c-deep", "pv-split"])
def test_it_has_the_stack_and_the_memory_of_its_domain(guest, tmp_path):
    host = stopped(guest)
    from_core = read_core(tmp_path, core_of(sections_of(host, "web")), guests.build(guest))
    with open_source(host) as source:
        live = source.take(always)
    assert from_core.threads == live.threads
    [thread] = from_core.threads
    assert (len(thread.stack), thread.end) == (guests.GUESTS[guest].frames, End.ROOT)
    stack = from_core.memory.read(thread.registers[7] - 5000, 5010)
    assert any(stack) and stack == live.memory.read(thread.registers[7] - 5000, 5010)
    assert from_core.memory.read(5 << 20, 8) is None


def test_another_image_is_refused(sections, tmp_path):
    with pytest.raises(AgentError, match="is not running this image"):
        read_core(tmp_path, core_of(sections), guests.build("c-deep"))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({".xen_prstatus": b""}, "does not hold the registers"),
        ({".xen_prstatus": bytes(2800)}, "does not hold the registers"),
        ({".xen_pfn": bytes(8)}, "no frame number for each page"),
    ],
)
def test_a_damaged_section_is_named(sections, tmp_path, change, complaint):
    with pytest.raises(AgentError, match=complaint):
        read_core(tmp_path, core_of({**sections, **change}))


def test_other_files_are_told_how_to_make_one(tmp_path):
    for content in (b"", b"\x1f\x8b packed", guests.build("c-split").read_bytes()):
        with pytest.raises(AgentError, match="xl dump-core DOMAIN FILE"):
            read_core(tmp_path, content)


def test_a_file_that_was_cut_short_says_so(sections, tmp_path):
    with pytest.raises(ImageError, match="cut short"):
        read_core(tmp_path, core_of(sections)[:1_000_000])


def test_a_file_that_shrinks_while_it_is_read_is_an_error_and_not_a_hole(sections, tmp_path):
    (tmp_path / "core").write_bytes(core_of(sections))
    memory = CoreSource(tmp_path / "core", ImageOptions()).glance().memory
    os.truncate(tmp_path / "core", 1000)
    with pytest.raises(ImageError, match="rewritten while in use"):
        memory.read(0x1F0000, 8)


@pytest.mark.parametrize("seed", range(20))
def test_mutations_end_in_a_snapshot_or_a_clear_error(sections, tmp_path, seed):
    chance, content = random.Random(seed), bytearray(core_of(sections))
    for _ in range(chance.choice([1, 4, 30])):
        start, end = chance.choice([(16, 384), (384, 5600), (len(content) - 6200, len(content))])
        content[chance.randrange(start, end)] = chance.choice([0, 1, 0x80, 0xFF])
    with suppress(AgentError, ImageError):
        assert all(thread.stack for thread in read_core(tmp_path, content).threads)
