"""How long `heap` takes on a large heap, and in how much memory, beside `Obj.reachable_words`.

python -m tests.benchmarks.heap [BLOCKS [SHAPE...]]
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests import debian
from tests.cache import cached, run_tool
from tests.guests.builder import OCAML5_PACKAGES
from tests.symbolize.heap.holders import running

AGENT = str(Path(sys.executable).with_name("unikprof-agent"))
SOURCE = Path(__file__).with_suffix(".ml")
SHAPES = ("table", "list", "graph")
MIB = 1 << 20


def build(folder):
    shutil.copy(SOURCE, folder)
    command = ("ocamlopt", "-g", "-ccopt", "-static", SOURCE.name, "-o", "heap")
    run_tool(*debian.command_in(debian.chroot("trixie", OCAML5_PACKAGES), folder, *command))


def measure(program, shape, blocks):
    """The program's own counts, the report, and the whole command's CPU time and peak bytes."""
    with running(program, shape, str(blocks)) as target, tempfile.TemporaryFile() as output:
        argv = [AGENT, "heap", "--pid", str(target.pid), "-f", "json", "-o", "-"]
        agent = subprocess.Popen(argv, stdout=output, stderr=subprocess.DEVNULL)
        _, agent.returncode, usage = os.wait4(agent.pid, 0)
        seconds = usage.ru_utime + usage.ru_stime
        output.seek(0)
        return target.counts, json.load(output), seconds, usage.ru_maxrss << 10


if __name__ == "__main__":
    program = cached("benchmarks/heap", [SOURCE], build) / "heap"
    blocks = int(sys.argv[1]) if sys.argv[1:] else 5_000_000
    _, _, seconds, baseline = measure(program, "list", 10)
    print(f"An empty heap takes {seconds:.2f} s and {baseline / MIB:.0f} MiB, which is left out of")
    print("the memory below. Times are CPU time, and ours are of the whole command.")
    for shape in sys.argv[2:] or SHAPES:
        own, report, seconds, peak = measure(program, shape, blocks)
        print(
            f"{shape}: {own['blocks']:,} blocks in {own['heap'] / MIB:.0f} MiB; {seconds:.2f} s, "
            f"paused {report['sampling']['longest_pause_ns'] / 1e6:.0f} ms; "
            f"memory {(peak - baseline) / own['heap']:.2f} times the heap; "
            f"live bytes off by {report['heap']['live'] / own['live'] - 1:+.4%}; "
            f"Obj.reachable_words {own['milliseconds'] / 1000:.2f} s"
        )
