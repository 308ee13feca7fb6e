"""Runs tests/guests/sources/holders.ml on Linux, where it reports on its own heap."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests import guests
from tests.cache import cached, run_tool
from tests.waiting import wait_until


class Holders:
    def __init__(self, process):
        self._process = process
        self.pid = process.pid
        self.counts = {}
        """What it last printed: bytes, or numbers of collections."""
        self._listen()

    def tell(self, command):
        print(command, file=self._process.stdin, flush=True)
        self._listen()

    def wait_until_asleep(self):
        wait_until(lambda: ") S " in Path(f"/proc/{self.pid}/stat").read_text())

    def _listen(self):
        while (line := self._process.stdout.readline()) != "ready\n":
            name, number = line.split()
            self.counts[name] = int(number)


@contextmanager
def running(*argv):
    with subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield Holders(process)
        finally:
            process.kill()


def program(version, stripped=False):
    full = guests.build(f"ocaml{version}-holders")
    if not stripped:
        return full
    strip = lambda folder: run_tool("strip", "-o", folder / full.name, full)  # noqa: E731
    return cached("guests/stripped", [full], strip) / full.name
