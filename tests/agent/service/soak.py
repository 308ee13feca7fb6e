"""Guests come and go in the lab, under a running service, and nothing may pile up."""

import time
from typing import NamedTuple

CONFIG = 'domains = ["soak"]\nfreq = 19'

_WARM_UP_CYCLES = 2
_XL_CONFIG = "/guests/soak.cfg"
_MEASURE = """
cd /proc/$0; ls fd | wc -l; wc -l < maps; grep -c /dev/xen maps; ls task | wc -l
ls /run/unikprof | wc -l; pgrep -c -P $0; awk '/VmRSS/ { print $2 }' status
"""


class Resources(NamedTuple):
    """What the daemon has while it profiles no guest."""

    descriptors: int
    mappings: int
    xen_mappings: int
    threads: int
    claims: int
    children: int
    resident_kib: int


def soak(service, cycles):
    """Returns its resources before and after that many cycles of create, reboot and destroy."""
    guest = service.lab.create_guest("c-light", "soak", on_reboot="restart")
    service.lab.run("cp", "/guests/xl.cfg", _XL_CONFIG)
    guest.destroy()
    return _cycle(service, _WARM_UP_CYCLES), _cycle(service, cycles)


def _cycle(service, count):
    lab = service.lab
    module = "tests.agent.service.soak_in_dom0"
    lab.run("python3", "-m", module, count, _XL_CONFIG, timeout=60 + 60 * count)
    service.wait_for_status("Profiling 0 guests")
    # A zombie would stay in this list.
    service.wait_until(lambda: lab.domains() == [])
    # A guest's image is closed a turn after it goes. What has leaked is in every reading.
    time.sleep(1)
    pid = service.show("MainPID")
    readings = [map(int, lab.run("sh", "-c", _MEASURE, pid).stdout.split()) for _ in range(4)]
    return Resources(*map(min, zip(*readings, strict=True)))
