"""What the daemon's endpoints and pushes cost, by the clock, for small and large hosts.

The floor of a request is the same server's front page, which has nothing to render.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from unittest import mock

from agent.profile.load import load_profile
from agent.service.pulls import Pull
from agent.service.push.parts import parts_of
from tests.agent.service.harness import LISTEN
from tests.benchmarks.report import Program
from tests.benchmarks.service import simulated

ROUNDS = 21


def milliseconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return 1000 * (time.perf_counter() - start)


def metrics(count):
    with simulated(cpus=9) as harness:
        for number in range(count):
            harness.create(f"guest-{number}")
        harness.start(LISTEN)
        harness.run(1)
        pages = "/", "/metrics"
        rounds = [[milliseconds(harness.request, page) for page in pages] for _ in range(ROUNDS)]
        floor, ours = map(median, zip(*rounds, strict=True))
        size = len(harness.request("/metrics").body) / 1000
    print(f"/metrics of {count} guests: {ours:.1f} ms for {size:.0f} kB; floor {floor:.1f} ms")


def pull(seconds, frequency):
    """From the last sample to the last byte of the answer."""
    sampled, finish = threading.Event(), Pull.finish
    with (
        simulated() as harness,
        ThreadPoolExecutor(1) as client,
        mock.patch.object(Pull, "finish", lambda pull: (finish(pull), sampled.set())),
    ):
        harness.create("web", speed=1)
        harness.start(f'{LISTEN}freq = {frequency}\nbudget = "off"')
        harness.run(1)
        page, times = f"/debug/pprof/profile?domain=web&seconds={seconds}", []
        for _ in range(3):
            sampled.clear()
            reply = client.submit(harness.request, page)
            while not (sampled.is_set() or reply.done()):
                harness.daemon.turn()
            times.append(milliseconds(reply.result))
            assert reply.result().status == 200
    print(f"a pull of {seconds} s at {frequency} Hz: answered after {median(times):.0f} ms")


def push(frequency):
    """From a stored window of 15 s, of a program with 8,000 functions, to the request bodies."""
    with simulated() as harness:
        window = harness.folder / "window.unikprof"
        Program().record(window, 15 * frequency, frequency)
        times = [milliseconds(lambda: parts_of(load_profile([window]), {})) for _ in range(5)]
    print(f"a push of 15 s at {frequency} Hz: ready after {median(times):.0f} ms")


if __name__ == "__main__":
    metrics(1)
    metrics(100)
    pull(10, 99)
    pull(60, 999)
    push(99)
    push(999)
