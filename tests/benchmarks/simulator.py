"""What the simulator costs: a second of `record` at 999 Hz, and a minute of 100 guests."""

import resource
import subprocess
import sys
import time

from hypercall.xen import Xen
from sim.host import SimulatedHost
from tests.guests import build

GUESTS, SECONDS = 100, 60


def record_cpu_time(seconds: int, *options: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    arguments = ["--simulate", "-F", "999", "-d", str(seconds), "-f", "unikprof", "-o", "-"]
    subprocess.run(
        [sys.executable, "-m", "agent", *arguments, *options], check=True, capture_output=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    for name in ("", "c-split", "ocaml5-split"):
        options = ("--elf", str(build(name))) if name else ()
        cost = (record_cpu_time(6, *options) - record_cpu_time(1, *options)) / 5
        print(f"A simulated second of {name or 'the stand-in'} at 999 Hz: {cost:.2f} s of CPU")
    start, host = time.process_time(), SimulatedHost()
    xen = Xen(host)
    for number in range(GUESTS):
        host.xl.create(f"guest{number}")
    host.sleep_until(SECONDS * 10**9)
    assert all(xen.vcpu_info(number + 1, 0).cpu_time for number in range(GUESTS))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{GUESTS} guests for {SECONDS} s: {time.process_time() - start:.1f} s CPU, {peak:.0f} MB"
    )


if __name__ == "__main__":
    main()
