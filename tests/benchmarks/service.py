"""The daemon's figures: `python -m tests.benchmarks.service [cost report crowd flat soak]`.

With no argument, it measures all. `flat` takes some minutes, nearly all of it in the simulator, and
`soak` needs the lab.
"""

import gc
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import psutil
from msgspec import structs

from agent.base.clock import Clock
from agent.base.units import SECOND
from agent.recording import window_paths
from agent.sampling.weights import Weigher
from agent.service.daemon import Daemon
from agent.service.windows import Window, WindowStart
from agent.supervise.claims import ClaimDirectory
from agent.supervise.inline import InlineRunner
from agent.supervise.runner import ForkingRunner
from agent.targets.xen.host import Host
from hypercall.xen import Xen
from symbolize.image import open_image
from symbolize.runtimes import build_table
from symbolize.unwind.walker import Walker
from tests import guests
from tests.agent.service import soak as soaking
from tests.agent.service.dom0 import Service
from tests.agent.service.harness import Harness
from tests.lab.lifecycle import open_lab
from tests.symbolize.unwind.copied_memory import CopiedMemory

MB = 10**6


@contextmanager
def simulated(cpus=4):
    with tempfile.TemporaryDirectory() as folder:
        harness = Harness(Path(folder), cpus)
        yield harness
        harness.stop()


class _Replay(InlineRunner):
    """Gives a daemon the records of an earlier run, so that no simulator runs while it is timed."""

    ending, restarts, drained, last_heard = None, 0, False, 0

    def __init__(self, origin, slices):
        super().__init__(_StoppedClock(origin))
        self._slices = iter(slices)

    def start(self, worker, frequency):
        return self

    def wait(self, duration):
        pass

    def take(self):
        return [next(self._slices, b"")]

    def request_stop(self):
        pass

    def stop(self):
        self.ending, self.drained = "", True


class _StoppedClock(Clock):
    def __init__(self, time):
        self._time = time

    def now(self):
        return self._time


def cost():
    """A sample's walk, and its share of all that the daemon does, after a minute of warming up."""
    for name in ("c-deep", "ocaml5-split", "ocaml5-torture", None):
        with simulated() as harness:
            elf = name and guests.build(name)
            domain = harness.create("web", elf, speed=0.5, memory_mib=64, head_start=3_000_000)
            walk = _walk_cost(domain)
            rest = _daemon_cost(harness)
            size = statistics.median(path.stat().st_size for path in harness.windows())
        print(
            f"{name or 'mirage-web'}: {(walk + rest) / 1000:.1f} us a sample at 99 Hz, with "
            f"{walk / 1000:.1f} for the walk; {size / 1000:.0f} kB a window"
        )


def _walk_cost(domain):
    """Through the walker's Python call, which is slower than the sampler's."""
    machine, costs = domain.machine, []
    walker = Walker([(build_table(open_image(domain.config.elf)), 0)])
    for _ in range(100):
        machine.run(10_007)
        memory = CopiedMemory(lambda address: machine.read(address, 4096))
        walk = partial(walker.walk, memory, machine.processors[0].registers())
        walk()
        costs.append(timeit.timeit(walk, timer=time.process_time_ns, number=100) / 100)
    return statistics.mean(costs)


def _daemon_cost(harness):
    harness.start()
    harness.daemon.watcher.update()
    origin = harness.daemon.watcher.guests[0].capture.origin
    with mock.patch.object(Weigher, "add", autospec=True, side_effect=Weigher.add) as add:
        harness.run(90)
    settings, slices = harness.daemon.settings, [call.args[1] for call in add.call_args_list]
    harness.stop()
    costs = []
    for attempt in range(5):
        fresh = structs.replace(settings, directory=harness.folder / f"replay-{attempt}")
        with closing(Daemon(Host(Xen(harness.host), _Replay(origin, slices)), fresh)) as daemon:
            marks = []
            for turns in (120, 60):
                for _ in range(turns):
                    daemon.turn()
                totals = daemon.totals.of("web")
                marks.append((time.process_time_ns(), totals.samples + totals.idle_samples))
        costs.append((marks[1][0] - marks[0][0]) / (marks[1][1] - marks[0][1]))
    return statistics.median(costs)


def report():
    """An hour of one guest, alone and then within a week of its windows."""
    with simulated() as harness:
        harness.create("web", speed=1)
        harness.start()
        harness.run(1)
        (guest,) = harness.daemon.watcher.guests
        batches, add = [], guest.add
        guest.add = lambda batch: (batches.append((guest._elapsed, batch)), add(batch))
        harness.run(60)
        now, archive = time.time_ns(), harness.folder / "archive"
        for first, count in ((0, 240), (240, 7 * 24 * 240)):
            for number in range(first, count):
                # Outside the hour that is read, empty windows save the benchmark's own time.
                some = [] if first else batches[number % 4 * 30 :][:30]
                _write_window(archive, guest, now - (number + 1) * 15 * SECOND, some)
            for ending in ("txt", "html"):
                options = (
                    "--domain",
                    "web",
                    "--since",
                    "61m ago",
                    "-o",
                    harness.folder / f"out.{ending}",
                )
                seconds = min(_cpu_seconds("report", archive, *options) for _ in range(3))
                print(f"report of an hour, out of {count:,} windows, as {ending}: {seconds:.2f} s")


def _write_window(directory, guest, started, batches):
    path = directory.joinpath(*window_paths.path_of("web", 1, started))
    path.parent.mkdir(parents=True, exist_ok=True)
    modules, offset = ([guest.subject.module], batches[0][0]) if batches else ([], 0)
    start = WindowStart(replace(guest._header, started=started), modules, offset)
    with path.open("wb") as stream:
        window = Window(stream, start, 15 * SECOND)
        for _, batch in batches:
            window.add(batch, ())
        window.finish()


def _cpu_seconds(*arguments):
    before = sum(psutil.Process().cpu_times()[2:4])
    subprocess.run([sys.executable, "-m", "agent", *arguments], check=True, capture_output=True)
    return sum(psutil.Process().cpu_times()[2:4]) - before


def crowd(count=8):
    """The daemon and its forked samplers, as guests arrive. The simulated guests stand still."""
    config = 'freq = 19\nwindow = "2s"'
    names = [f"guest-{number}" for number in range(count)]
    with simulated(cpus=count + 1) as harness:
        for name in names:
            elf = guests.build("ocaml5-split")
            harness.create(name, elf, speed=0.001, memory_mib=64, head_start=1_000_000)
        harness.host.sleep_until(SECOND // 100)
        runner = ForkingRunner()
        runner.claims = ClaimDirectory(harness.folder / "claims")
        harness._write(config, json.dumps(names[:1]))
        harness.daemon = Daemon(Host(Xen(harness.host), runner), harness._read())
        gc.freeze()  # as `run_daemon` does
        sizes = []
        for number, name in enumerate(names, 1):
            harness.reload(config, json.dumps(names[:number]))
            while not harness.daemon.totals.of(name).windows:
                harness.daemon.turn()
            family = [psutil.Process(), *psutil.Process().children()]
            sizes.append(sum(process.memory_full_info().pss for process in family))
        print(f"each further guest: {(sizes[-1] - sizes[0]) / (count - 1) / MB:.1f} MB (PSS)")


def flat():
    with simulated() as harness:
        harness.create("web")
        harness.start('window = "100ms"\nmax_size = "2MB"')
        for count in (500, 1000, 2500, 5000):
            while harness.daemon.totals.of("web").windows < count:
                harness.daemon.turn()
            print(f"after {count} windows: {_resident() / MB:.1f} MB")


def _resident():
    return psutil.Process().memory_info().rss


def soak(cycles=50):
    with open_lab("4.17") as lab, Service(lab, soaking.CONFIG) as service:
        service.systemctl("start")
        before, after = soaking.soak(service, cycles)
        print(f"before: {before}\nafter {cycles} cycles: {after}")
        print(f"failures: {service.metrics()('failures_total'):.0f}; domains left: {lab.domains()}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cost, report, crowd, flat, soak)}
    for name in sys.argv[1:]:
        parts[name]()
    # Each in a process of its own, or one part's memory would count towards the next.
    for name in () if sys.argv[1:] else parts:
        subprocess.run([sys.executable, "-m", __spec__.name, name], check=True)
