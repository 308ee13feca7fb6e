"""A sample is walked some time after it was taken, perhaps after its thread has ended."""

import struct
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from agent.targets.process import memory
from agent.targets.process.images import Images
from agent.targets.process.stop import stop_threads
from agent.targets.process.tree import ProcessTree
from agent.targets.process.updates import FileChannel
from symbolize.unwind.end import End
from tests.agent.targets.process import builds
from tests.agent.targets.process.runs import eventually, started

RSP, RIP = 7, 16
PERF_ORDER = (0, 3, 2, 1, 4, 5, 6, RSP, RIP, *range(8, 16))


def sample_within(pid, start):
    """A record as the kernel would write it, if the thread stands in the page at `start`."""
    with stop_threads(pid) as stop:
        registers = stop.registers.get(pid)
        if not registers or not 0 <= registers[RIP] - start < 4096:
            return None
        pages = (memory.read_memory(pid, registers[RSP], size) for size in range(16384, 0, -8))
        stack = next(filter(None, pages))
    size = struct.pack("<Q", len(stack))
    return (
        struct.pack("<32x17Q", *(registers[number] for number in PERF_ORDER)) + size + stack + size
    )


@pytest.mark.parametrize(("age", "end"), [(0.2, End.ROOT), (5, End.NO_RULE)])
def test_generated_code_keeps_its_callers_just_after_the_exit(tmp_path, monkeypatch, age, end):
    clock = SimpleNamespace(monotonic=lambda: 100)
    monkeypatch.setattr(memory, "time", clock)
    with closing(FileChannel()) as channel:
        with started(tmp_path, [builds.workloads(), "endless_generated", 1000]) as process:
            tree = ProcessTree(process.pid, 0, Images(channel, None))
            tree.scan()
            member = tree.members[process.pid]
            reader = member.reader(process.pid)
            (code,) = (each for each in member.mappings if not each.path)
            record = eventually(lambda: sample_within(process.pid, code.start))
            alive = reader.read_sample(process.pid, record, False)
        assert not Path(f"/proc/{process.pid}").exists()
        clock.monotonic = lambda: 100 + age
        gone = reader.read_sample(process.pid, record, False)
    assert (alive.end, gone.end) == (End.ROOT, end)
    assert gone.frames == (alive.frames if end == End.ROOT else alive.frames[:8])
