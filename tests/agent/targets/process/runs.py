"""Runs the agent as a user would, and reads what it recorded."""

import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from agent.profile.load import load_profile
from agent.targets.process.perf_events import Access, granted_access
from symbolize.unwind.end import End
from tests.agent.rows import rows_of
from tests.agent.targets.process import builds
from tests.cache import REPOSITORY

AGENT = (sys.executable, "-m", "agent")
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(REPOSITORY)}
# Root without capabilities may do to a process just what its owner may.
UNPRIVILEGED = ("setpriv", "--bounding-set=-all", "--inh-caps=-all") if os.geteuid() == 0 else ()
RECORDING = "run.unikprof"

either_way = pytest.mark.parametrize("way", ["as is", "traced"])
attaches = pytest.mark.skipif(
    granted_access() == Access.NOTHING, reason="perf events are forbidden"
)


def prefix_for(way):
    """A command is traced where perf events are forbidden, as they are for a user of Debian."""
    return (*UNPRIVILEGED, builds.without_perf()) if way == "traced" else ()


def agent_argv(*arguments, frequency=999):
    return [*AGENT, "-F", str(frequency), "-o", RECORDING, *map(str, arguments)]


def run(folder, argv, **options):
    options = {"capture_output": True, "text": True, "env": ENVIRONMENT, **options}
    return subprocess.run(list(map(str, argv)), cwd=folder, timeout=300, **options)


def record(folder, *arguments, frequency=999, prefix=()):
    done = run(folder, [*prefix, *agent_argv(*arguments, frequency=frequency)])
    assert done.returncode == 0, done.stderr
    return Stacks(folder / RECORDING, done.stdout)


@contextmanager
def started(folder, argv, **options):
    """A process that has printed its first line, and that does not outlive the block."""
    options = {"stdout": subprocess.PIPE, "text": True, "env": ENVIRONMENT, **options}
    with subprocess.Popen(list(map(str, argv)), cwd=folder, **options) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.terminate()


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.002)
    return result


class Stacks:
    """A recording's stacks, as tuples of names from the root down."""

    def __init__(self, path, output=""):
        self.output = output
        self.profile = profile = load_profile([path])
        self.busy, self.idle, self.incomplete = Counter(), Counter(), Counter()
        self.count = 0
        names = [location.name for location in profile.locations]
        for row in rows_of(profile, idle=True):
            stack = tuple(names[index] for index in reversed(profile.stack(row.stack)))
            (self.idle if row.idle else self.busy)[stack] += row.weight
            self.count += not row.idle
            if stack and row.end != End.ROOT:
                self.incomplete[stack] += 1

    @property
    def complete_share(self):
        return 1 - self.incomplete.total() / self.count

    def seconds(self, *path):
        """The CPU time in stacks that hold these functions in this order."""
        return self._weight(path) / 1e9

    def share(self, *path):
        return self._weight(path) / self.busy.total()

    def _weight(self, path):
        return sum(weight for stack, weight in self.busy.items() if holds(stack, path))


def holds(stack, path):
    remaining = iter(stack)
    return all(name in remaining for name in path)
