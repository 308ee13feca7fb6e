"""The Xen versions that the lab runs, each with the Debian suite that ships it."""

import os
from dataclasses import dataclass
from pathlib import Path

from tests import debian

SHARED_VERSIONS = os.environ.get("UNIKPROF_LAB", "").replace(",", " ").split()
"""The persistent labs to use in place of booting."""

_PACKAGES = (
    *("bash", "busybox-static", "grep", "kmod", "linux-image-amd64", "mount", "procps"),
    *("python3", "sed", "systemd", "util-linux", "xenstore-utils"),
)


@dataclass(frozen=True)
class Release:
    xen: str
    suite: str
    python: str

    @property
    def site_packages(self) -> str:
        return f"/usr/local/lib/python{self.python}/dist-packages"

    def tree(self) -> Path:
        """Return the unpacked packages of Xen, Linux and dom0's programs."""
        xen = f"xen-hypervisor-{self.xen}-amd64", f"xen-utils-{self.xen}"
        return debian.chroot(self.suite, [*xen, *_PACKAGES])


RELEASES = {
    "4.17": Release("4.17", "bookworm", "3.11"),
    "4.20": Release("4.20", "trixie", "3.13"),
}
