"""Runs the tools that our formats are for, and reads what they print."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import contextmanager

from tests import debian
from tests.cache import cached, run_tool


def output_of(*command, **details):
    done = subprocess.run(command, capture_output=True, check=False, timeout=120, **details)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def npm_package(name, version):
    def install(folder):
        run_tool("npm", "install", "--ignore-scripts", "--prefix", folder, f"{name}@{version}")

    return cached(f"npm/{name.split('/')[-1]}", [version], install) / "node_modules" / name


class Perf:
    """The host's perf, or that of a Debian suite. Files are named relative to `folder`."""

    def __init__(self, folder, suite=None):
        self.folder = folder
        self._root = suite and debian.chroot(suite, ["linux-perf", "binutils"])

    def __call__(self, command, *arguments, content=None, folder=None):
        """`content` is piped to it."""
        words = ["perf", command, *arguments, *["-i", "-"] * (content is not None)]
        if self._root:
            words += [] if folder else ["--symfs", self._host_paths()]
            words = debian.command_in(self._root, folder or self.folder, *words)
        stdin = {"stdin": subprocess.DEVNULL} if content is None else {"input": content}
        return output_of(*words, cwd=folder or self.folder, **stdin)

    def save(self, content, name="perf.data"):
        (self.folder / name).write_bytes(content)

    def samples(self, **details):
        """The period and the stack, root first, of each sample."""
        text = self("script", "--max-stack=5000", "-F", "period,ip,sym", **details)
        blocks = [block.strip().split("\n") for block in text.split("\n\n") if block.strip()]
        return [
            (int(period), tuple(line.split(None, 1)[1] for line in reversed(frames)))
            for period, *frames in blocks
        ]

    def stacks(self, **details):
        return Counter(stack for _, stack in self.samples(**details))

    def _host_paths(self):
        """A tree in which the folder has its host path, since the chroot sees it elsewhere."""
        link = self.folder / "host" / self.folder.relative_to("/")
        if not link.is_symlink():
            link.parent.mkdir(parents=True)
            link.symlink_to(os.path.relpath(self.folder, link.parent))
        return "host"


def pprof(path, *options):
    return output_of("go", "tool", "pprof", *options, path)


def pprof_stacks(path, *options):
    """The number of samples of each stack, root first."""
    stacks = Counter()
    text = pprof(path, "-traces", "-sample_index=samples", *options)
    for block in re.split(r"^-+\+-+\n", text, flags=re.MULTILINE)[1:-1]:
        lines = [line for line in block.splitlines() if not re.match(r" *\w+:  ", line)]
        stacks[tuple(line[13:] for line in reversed(lines))] += int(lines[0][:10])
    return stacks


@contextmanager
def firefox_profiler(path):
    """The profiler's own command line, which loads a file with the same code as its page."""
    program = npm_package("@firefox-devtools/profiler-cli", "0.10.0") / "dist/profiler-cli.js"
    with tempfile.TemporaryDirectory() as sessions:
        env = os.environ | {
            "PROFILER_CLI_SESSION_DIR": sessions,
            "PROFILER_CLI_NO_SYMBOLICATE": "1",
        }

        def command(*arguments):
            return ["node", program, *arguments, "--session", "test"]

        # Its `load` would start this daemon too, but gives up on it after half a second.
        with subprocess.Popen(command("--daemon", path), env=env) as daemon:
            try:
                # A client that comes too early takes the session for stale, and deletes it.
                _wait_for_success(["test", "-s", f"{sessions}/current.txt"], env)
                _wait_for_success(command("status"), env)
                yield lambda *words: json.loads(output_of(*command(*words, "--json"), env=env))
            finally:
                daemon.kill()


def _wait_for_success(command, env):
    deadline = time.monotonic() + 60
    while (done := subprocess.run(command, env=env, capture_output=True, check=False)).returncode:
        assert time.monotonic() < deadline, done.stderr.decode()
        time.sleep(0.1)
