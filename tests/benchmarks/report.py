"""Times the recorder and every view on a million samples of about 50 frames, beside the peer.

python -m tests.benchmarks.report [--samples N] [--keep DIRECTORY]

The peer is `perf script`, a stack collapser and flamegraph.pl, on all the samples and on a tenth.
"""

import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from playwright.sync_api import sync_playwright

from agent.base.units import SECOND
from agent.formats import FORMATS
from agent.recording.facts import Sample
from agent.recording.recorder import Recorder
from symbolize.unwind.end import End
from tests.agent.recordings import (
    STARTED,
    TEXT_START,
    FakeNames,
    make_batch,
    make_header,
    pack_stack,
)

FLAMEGRAPH = "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"
AGENT = [sys.executable, "-m", "agent"]
FUNCTIONS, PATHS, LAYERS = 8000, 40_000, 48

# Debian has no stackcollapse-perf.pl. This does less, so it errs in the peer's favour.
COLLAPSE = r"""$/ = ""; while (<>) { $n{join ";", reverse /^\s*[0-9a-f]+ (\S+)/mg}++ }
print "$_ $n{$_}\n" for sort keys %n"""


class Program:
    """A call graph with a few hot paths and a long tail, recursion, and a collector."""

    def __init__(self):
        self.random = random.Random(1)
        self.names = FakeNames(TEXT_START)
        starts = [self.names.address_of(f"Lib{n % 150}.Part.step_{n}") for n in range(FUNCTIONS)]
        layers = [starts[layer::LAYERS] for layer in range(LAYERS)]
        callees = {
            caller: self.random.sample(below, 4)
            for layer, below in itertools.pairwise(layers)
            for caller in layer
        }
        self.paths = [self._path(starts[0], callees) for _ in range(PATHS)]
        self.popularity = list(itertools.accumulate(1 / (rank + 5) for rank in range(PATHS)))
        self.recursive = self.names.address_of("Stdlib.Map.add")
        collector = (
            "caml_call_gc",
            "caml_garbage_collection",
            "caml_empty_minor_heap",
            "oldify_one",
        )
        self.collector = [self.names.address_of(name) for name in collector]

    def _path(self, function, callees):
        path = []
        for depth in range(self.random.randint(LAYERS - 4, LAYERS - 1)):
            site = self.random.choices(range(4), (85, 10, 4, 1))[0] if depth > 10 else 0
            path.append(function + 16 * site)
            function = callees[function][site]
        return pack_stack(path), function

    def stacks(self, count):
        chance = self.random
        for callers, function in chance.choices(self.paths, cum_weights=self.popularity, k=count):
            tail = [function + 64]
            if chance.random() < 0.25:
                tail += [
                    self.recursive + 16 * chance.getrandbits(1)
                    for _ in range(chance.randint(1, 14))
                ]
            if chance.random() < 0.15:
                tail += self.collector
            tail[-1] += 4 * chance.randrange(12)
            yield pack_stack(tail) + callers

    def record(self, path, count, frequency=999, **header):
        """Flushes four times in each second of the run. Gives the CPU time that recording took."""
        period, now, spent = SECOND // frequency, 0, 0.0
        with path.open("wb") as stream:
            recorder = Recorder(
                stream, make_header(frequency=frequency, **header), [self.names.module()]
            )
            for done in range(0, count, frequency // 4):
                samples = []
                for stack in self.stacks(min(frequency // 4, count - done)):
                    weight = self.random.randrange(period // 2, period * 3 // 2)
                    samples.append(
                        Sample(now := now + weight, 0, weight, 0, False, End.ROOT, stack)
                    )
                batch = make_batch(samples)
                batch.tally.duration = batch.tally.cpu_time
                batch.tally.pauses.clear()
                for _ in samples:
                    batch.tally.add_pause(int(self.random.lognormvariate(10, 0.3)))
                start = time.process_time()
                recorder.add(batch)
                spent += time.process_time() - start
            recorder.finish(lines=False)
        return spent


def measure(*command, stdout=subprocess.DEVNULL):
    """The CPU seconds and peak megabytes of a command, by way of a parent that is small."""
    with tempfile.NamedTemporaryFile("r") as figures:
        script = (
            "import resource, subprocess, sys; subprocess.run(sys.argv[2:], check=True);"
            "u = resource.getrusage(resource.RUSAGE_CHILDREN);"
            "print(u.ru_utime + u.ru_stime, u.ru_maxrss / 1024, file=open(sys.argv[1], 'w'))"
        )
        run = [sys.executable, "-c", script, figures.name, *map(str, command)]
        subprocess.run(run, stdout=stdout, stderr=subprocess.DEVNULL, check=True)
        return tuple(map(float, figures.read().split()))


def show(label, *arguments):
    seconds, megabytes = measure(*AGENT, *arguments)
    print(f"{label:34} {seconds:6.2f} s {megabytes:5.0f} MB", flush=True)
    return seconds


def time_page(path):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        steps = {
            "usable": lambda: (
                page.goto(path.as_uri()),
                page.wait_for_selector("body[data-ready]"),
            ),
            "searched": lambda: page.fill("#search", "step_1"),
            "inverted": lambda: page.keyboard.press("Enter") or page.keyboard.press("i"),
        }
        for label, step in steps.items():
            start = time.perf_counter()
            step()
            print(f"page {label:29} {time.perf_counter() - start:6.2f} s by the clock")
    print(f"page size {path.stat().st_size / 1e6:31.1f} MB")


def time_peer(program, directory, count):
    recording, data = directory / "peer.unikprof", directory / "peer.data"
    program.record(recording, count)
    measure(*AGENT, "report", recording, "-o", data)
    ours = show(f"html, {count:,} samples", "report", recording, "-o", directory / "peer.html")
    pipeline = 'perf script -i "$0" -F ip,sym | perl -e "$1" | perl "$2"'
    with (directory / "peer.svg").open("wb") as picture:
        seconds, megabytes = measure(
            "sh", "-c", pipeline, data, COLLAPSE, FLAMEGRAPH, stdout=picture
        )
    drawn = (directory / "peer.svg").read_text()
    assert f"all ({count:,} samples" in drawn and "Stdlib.Map.add" in drawn
    print(f"{'perf script and flamegraph.pl':34} {seconds:6.2f} s {megabytes:5.0f} MB")
    print(f"we are {seconds / ours:.1f} times as fast")


def time_windows(program, directory):
    """An hour of one guest at 99 Hz, among a day's windows of four."""
    directory.mkdir(exist_ok=True)
    window = 15 * SECOND
    for number in range(240):
        program.record(
            directory / f"web-{number}.unikprof", 1485, 99, started=STARTED + number * window
        )
    for number in range(240, 4 * 5760):
        name, started = ("web", "dns", "mail", "vpn")[number % 4], STARTED - number * window
        with (directory / f"{name}-{number}.unikprof").open("wb") as stream:
            Recorder(stream, make_header(name=name, started=started)).finish(lines=False)
    since = ["--since", "2026-01-01T00:00Z"]
    show("an hour, of 23,040 windows", "report", directory, "--domain", "web", *since)


@click.command()
@click.option("--samples", default=1_000_000)
@click.option("--keep", type=click.Path(exists=True, path_type=Path))
def main(samples, keep):
    with tempfile.TemporaryDirectory() as temporary:
        directory, program = (keep or Path(temporary)).absolute(), Program()
        os.environ["XDG_CACHE_HOME"] = str(directory / "cache")
        recording, page = directory / "large.unikprof", directory / "large.html"
        spent = program.record(recording, samples)
        size = recording.stat().st_size / samples
        print(f"recording: {1e6 * spent / samples:.1f} µs and {size:.1f} bytes a sample")
        for name, entry in FORMATS.items():
            output = directory / f"large{entry.endings[0]}"
            show(f"{name}, {samples:,} samples", "report", recording, "-o", output)
        show("diff", "diff", recording, recording)
        time_page(page)
        time_windows(program, directory / "windows")
        for count in (samples // 10, samples):
            time_peer(program, directory, count)


if __name__ == "__main__":
    main()
