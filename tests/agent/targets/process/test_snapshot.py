"""Snapshots of a process."""

import subprocess

import psutil

from agent.cli.snapshots import open_source
from agent.cli.target_options import TargetOptions
from symbolize.unwind.end import End
from tests.agent.targets.process import builds


def test_all_threads_stand_still_for_the_copy_and_notice_nothing():
    program = builds.compile_c(builds.SOURCES / "twins.c", "twins", "-pthread")
    with subprocess.Popen([program], stdout=subprocess.PIPE) as process:
        try:
            *blocks, untouched = map(int, process.stdout.readline().split())
            with open_source(TargetOptions(pid=process.pid)) as source:
                snapshot = source.take(lambda memory, threads: threads[0].idle)
            status = psutil.Process(process.pid).status()
        finally:
            process.kill()
    memory = snapshot.memory
    for block in blocks:
        assert memory.word(block) - memory.word(block + (8 << 20) - 8) in (0, 1)
    assert [thread.idle for thread in snapshot.threads] == [True, False, False]
    assert snapshot.threads[0].end == End.ROOT and snapshot.ready
    assert 16 << 20 < snapshot.copied < 32 << 20
    assert memory.word(untouched + (1 << 27)) == 0 and memory.word(4096) is None
    assert status in (psutil.STATUS_SLEEPING, psutil.STATUS_RUNNING)
