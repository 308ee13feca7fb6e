"""The cost of a walk for each frame, and of making an image ready to walk.

python -m tests.benchmarks.walk [IMAGE...]
"""

import random
import shutil
import statistics
import sys
import time
from pathlib import Path

from sim.machine.machine import Machine
from symbolize.image import open_image
from symbolize.runtimes import build_table
from symbolize.unwind.walker import Walker
from tests import guests
from tests.cache import run_tool
from tests.compiled import import_compiled
from tests.symbolize.unwind.copied_memory import PAGE_SIZE, CopiedMemory

GUESTS = ("c-deep", "c-very-deep", "pv-framepointer", "ocaml4-torture", "ocaml5-torture")
SAMPLES, RUNS = 2000, 15
# In a new process each time, since the frame table is parsed once and imports count too.
PREPARE = """
import sys, time
from pathlib import Path
start = time.process_time()
from symbolize.image import open_image
from symbolize.runtimes import build_table
from symbolize.unwind.walker import Walker
imported = time.process_time()
Walker([(build_table(open_image(Path(sys.argv[1]))), 0)])
print(imported - start, time.process_time() - imported)
"""


def sample(loop, elf, tables):
    """Copies of a guest at random instructions, so that the cache of rules is really tried."""
    machine, gaps = Machine(elf), random.Random(0)
    done = 0
    while done < 4_000_000:  # past the start-up
        done += machine.run(4_000_000)[0]
    for _ in range(SAMPLES):
        machine.run(gaps.randrange(1, 4000))
        memory = CopiedMemory(lambda address: machine.read(address, PAGE_SIZE))
        registers = machine.processors[0].registers()
        Walker(tables).walk(memory, registers)  # a new one reads all the pages that any may
        yield loop.Sample(registers, memory.pages)


def time_walks(loop, name):
    elf = guests.build(name)
    tables = [(build_table(open_image(elf)), 0)]
    samples = list(sample(loop, elf, tables))
    times = []
    for _ in range(RUNS):
        walker = Walker(tables)
        start = time.process_time_ns()
        frames = loop.walk_all(walker, samples)
        times.append((time.process_time_ns() - start) / frames)
    print(f"{name:18}{frames / SAMPLES:7.0f} frames{statistics.median(times):7.1f} ns a frame")


def time_preparation(path):
    runs = [run_tool(sys.executable, "-c", PREPARE, path).split() for _ in range(5)]
    imports, work = (
        1000 * statistics.median(map(float, times)) for times in zip(*runs, strict=True)
    )
    functions = len(open_image(path).bounds.starts)
    print(
        f"{path.name:20}{path.stat().st_size / 1e6:6.1f} MB{functions:8,} functions"
        f"{work:6.0f} ms to open and build, after {imports:.0f} ms of imports"
    )


def main():
    loop = import_compiled(Path(__file__).with_name("walk_loop.py"), "*.pxd")
    for name in GUESTS:
        time_walks(loop, name)
    images = sys.argv[1:] or [guests.build("ocaml5-torture"), shutil.which("ocamlopt.opt")]
    for image in images:
        time_preparation(Path(image))


if __name__ == "__main__":
    main()
