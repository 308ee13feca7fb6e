"""A snapshot's pause beside a bare copy of as many bytes, in interleaved runs.

python -m tests.benchmarks.snapshot          processes of several sizes
python -m tests.benchmarks.snapshot NAME     in dom0, a PVH guest
"""

import mmap
import statistics
import subprocess
import sys
import time
from functools import partial

from agent.cli.snapshots import open_source
from agent.cli.target_options import TargetOptions
from agent.targets.process.memory import copy_into
from agent.targets.xen.host import open_xen
from hypercall.domains import find_domain

ROUNDS = 7
_FIRST_FRAME = 0x100
_HOLDER = """
import ctypes, sys
block = bytearray(b"x") * int(sys.argv[1])
print(ctypes.addressof(ctypes.c_char.from_buffer(block)), flush=True)
while True: pass
"""


def timed(copy, size):
    """Into memory that is already there, as the snapshot's is. Waiting for a CPU does not count."""
    with mmap.mmap(-1, size) as room, memoryview(room) as view:
        view[:: mmap.PAGESIZE] = bytes(size // mmap.PAGESIZE)
        start = time.thread_time_ns()
        copy(view)
        return time.thread_time_ns() - start


def compare(label, target, bare_copy):
    rows = []
    with open_source(target) as source:
        for _ in range(ROUNDS):
            snapshot = source.take(lambda memory, threads: True)
            rows.append((snapshot.pause, bare_copy(snapshot.copied)))
    pause, bare = (statistics.median(column) / 1e6 for column in zip(*rows, strict=True))
    ratio = statistics.median(ours / theirs for ours, theirs in rows)
    print(f"{label}: {snapshot.copied >> 20} MiB, {pause:.1f} ms to {bare:.1f} ms: {ratio:.2f}")


def process(megabytes):
    argv = [sys.executable, "-S", "-c", _HOLDER, str(megabytes << 20)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as holder:
        try:
            copy = partial(copy_into, holder.pid, int(holder.stdout.readline()))

            def bare_copy(size):
                return timed(copy, megabytes << 20) * size / (megabytes << 20)

            compare("process", TargetOptions(pid=holder.pid), bare_copy)
        finally:
            holder.kill()


def domain(name):
    xen = open_xen()

    def bare_copy(size):
        frames = range(_FIRST_FRAME, _FIRST_FRAME + size // mmap.PAGESIZE)
        region = xen.transport.map_frames(find_domain(xen, name).id, frames)
        try:
            return timed(lambda view: view.__setitem__(slice(None), region.view), size)
        finally:
            region.close()

    compare(name, TargetOptions((name,)), bare_copy)


if __name__ == "__main__":
    if sys.argv[1:]:
        domain(sys.argv[1])
    else:
        for size in (16, 200, 1000):
            process(size)
