"""An allocator is found by its shape, and agrees with its own count."""

import struct
import subprocess
from pathlib import Path

import pytest

from agent.cli.snapshots import open_source
from agent.cli.target_options import TargetOptions
from symbolize.allocators.dlmalloc import find_dlmalloc
from symbolize.allocators.glibc import find_glibc
from symbolize.image import open_image
from tests import guests
from tests.agent.targets.process.builds import compile_c

MIB = 1 << 20


@pytest.mark.parametrize("flags", [(), ("-static", "-s")])
def test_glibc_agrees_with_mallinfo(flags):
    program = compile_c(Path(__file__).parent / "sources/mallinfo.c", "mallinfo", *flags)
    with subprocess.Popen([program], stdout=subprocess.PIPE) as process:
        try:
            expected = int(process.stdout.readline())
            with open_source(TargetOptions(pid=process.pid)) as source:
                read, modules = source.glance().memory.read, source.glance().modules
                found = [find_glibc(m.image, read, m.bias) for m in modules if m.image]
                [glibc] = filter(None, found)
                assert glibc.usage(read)[0] == pytest.approx(expected, rel=0.001)
        finally:
            process.kill()


@pytest.mark.parametrize("state", [0x10FFB8, 0x120000])
@pytest.mark.parametrize(("counted", "in_use"), [(3 * MIB, 3 * MIB), (0, 4 * MIB)])
def test_dlmalloc_as_ocaml_solo5_lays_it_out(state, counted, in_use):
    memory, start = bytearray(2 * MIB), 2 * MIB
    fields = {16: MIB, 24: start, 88: state + 72, 96: state + 72, 856: 5 * MIB, 888: start}
    for offset, word in {**fields, 936: counted}.items():
        struct.pack_into("<Q", memory, state + offset, word)

    def read(address, size):
        return bytes(memory[address : address + size]) if address + size <= len(memory) else None

    image = open_image(guests.build("c-split"))
    assert find_dlmalloc(image, read) is None
    struct.pack_into("<4Q", memory, 0x130000, MIB, start + 5 * MIB, 64 * MIB, start)
    heap = find_dlmalloc(image, read)
    assert (heap.end(read), heap.limit, heap.usage(read)) == (7 * MIB, 61 * MIB, (in_use, 4 * MIB))
