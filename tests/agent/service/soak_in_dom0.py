"""Run in dom0: `python3 -m tests.agent.service.soak_in_dom0 CYCLES XL_CONFIG`.

Each cycle creates the guest `soak`, reboots it and destroys it, and waits each time until the
service has stored samples of it.
"""

import struct
import subprocess
import sys

from agent.service.config.settings import DEFAULT_DIRECTORY
from agent.targets.xen.host import open_xen
from hypercall.domains import list_domains
from tests.waiting import wait_until

_SCHED_OP, _REMOTE_SHUTDOWN, _REBOOT = 29, 4, 1


def sampled_guest(xen, after):
    """Waits for a domain with a higher id than `after`, and for its first window."""

    def find():
        ids = (d.id for d in list_domains(xen) if d.name == "soak" and d.id > after)
        return next((id for id in ids if any(DEFAULT_DIRECTORY.glob(f"*/soak.{id}.*"))), None)

    return wait_until(find, step=0.2)


def reboot(xen, domain_id):
    """The test guests do not listen for `xl reboot`. This ends one as if it had."""
    request = struct.pack("<HxxI", domain_id, _REBOOT)
    with xen.buffer(len(request), request) as buffer:
        xen.call("remote_shutdown", _SCHED_OP, _REMOTE_SHUTDOWN, buffer.address)


def main(cycles, config):
    xen = open_xen()
    for _ in range(int(cycles)):
        subprocess.run(["xl", "create", "-q", config], check=True)
        first = sampled_guest(xen, 0)
        reboot(xen, first)
        subprocess.run(["xl", "destroy", str(sampled_guest(xen, first))], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
