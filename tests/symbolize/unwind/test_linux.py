"""A real process: load biases, a shared library, a signal frame and a realigned stack."""

import os
import subprocess
from pathlib import Path

from symbolize.image import open_image
from symbolize.runtimes import build_table
from symbolize.unwind.end import End
from symbolize.unwind.walker import Walker
from tests.symbolize.unwind.copied_memory import PAGE_SIZE, CopiedMemory
from tests.symbolize.unwind.support import compile_program


def loaded_tables(pid):
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        addresses, _, offset, _, _, *path = line.split()
        if path and path[0].startswith("/") and not int(offset, 16):
            yield build_table(open_image(Path(path[0]))), int(addresses.split("-")[0], 16)


def test_the_walk_through_a_signal_handler_agrees_with_glibcs_backtrace():
    source = Path(__file__).with_name("signalled.c")
    program = compile_program(source.name, source.read_text(), "-O2", "-fpie", "-pie")
    with (
        subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child,
        Path(f"/proc/{child.pid}/mem").open("rb") as mem,
    ):
        values, returns = ([int(x, 16) for x in child.stdout.readline().split()] for _ in "12")
        memory = CopiedMemory(lambda address: os.pread(mem.fileno(), PAGE_SIZE, address))
        frames, end = Walker(list(loaded_tables(child.pid))).walk(memory, values)

    trampoline, interrupted, *callers = returns[1:]
    assert len(callers) > 5
    assert frames == [values[16], trampoline, interrupted, *(address - 1 for address in callers)]
    assert end == End.ROOT
