"""How long each command takes from start to exit, natively, against the simulated host."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from agent.formats import FORMATS

ROUNDS = 7
AGENT = str(Path(sys.executable).with_name("unikprof-agent"))
COMMANDS = (
    "--help",
    "list --simulate",
    "doctor --simulate",
    "dump --simulate",
    "top --simulate --duration 1ms",
    "stat --simulate --duration 1",
    "--duration 1ms -o true.unikprof -- true",
    "--simulate --freq 999 --duration 10 -o run.unikprof",
    *(f"report run.unikprof -o run{entry.endings[0]}" for entry in FORMATS.values()),
    "diff run.unikprof run.unikprof",
)


def seconds(command, folder):
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    commands = {"(Python alone)": [sys.executable, "-c", ""]}
    commands |= {words: [AGENT, *words.split()] for words in COMMANDS}
    with tempfile.TemporaryDirectory() as scratch:
        rounds = [[seconds(argv, scratch) for argv in commands.values()] for _ in range(ROUNDS)]
    for words, times in zip(commands, zip(*rounds, strict=True), strict=True):
        print(f"{median(times):6.3f} s  {words}")
