"""Boots the Linux guest in the lab, and runs commands in it through its console."""

from dataclasses import dataclass

from tests.cache import BUILD
from tests.guests.linux import OPTIONS, READY, build_grub, build_linux
from tests.lab.domain import Domain
from tests.lab.image import TESTS_HOME

_SECONDS = 500
# QEMU does not hand these instructions to Xen as a real CPU would.
_UNDER_EMULATION = "clearcpuid=rdtscp noxsave"
_EXCHANGE = f"""
until tty=$(xenstore-read /local/domain/$0/console/tty); do sleep 1; done
exec 3<>"$tty"
[ -z "$1" ] || printf '%s\\n' "$1" >&3
while read -r line <&3; do
    case $line in "{READY}"*) exit ;; esac
    printf '%s\\n' "$line"
done
"""


@dataclass(frozen=True)
class LinuxGuest:
    domain: Domain
    sysroot: str
    """Where its files are in dom0."""

    def run(self, command=""):
        """What it prints. With no command, this waits for the boot."""
        argv = "sh", "-c", _EXCHANGE, self.domain.id, command
        return self.domain.lab.run(*argv, timeout=_SECONDS).stdout.replace("\r", "")

    def start(self, *workers):
        self.run("; ".join(f"({worker} &)" for worker in workers))


def create_linux(lab, kind, vcpus=1, perf=False, **settings):
    """`kind` is `pv`, `pvh`, or `grub` for PVH with KASLR. It has yet to boot."""
    folder, options = build_linux(lab.release, perf), f"{OPTIONS} {_UNDER_EMULATION} console=hvc0"
    in_dom0 = f"{TESTS_HOME}/build/{folder.relative_to(BUILD)}"
    settings = {"name": "linux", "vcpus": vcpus, "memory": 320, "tsc_mode": "native", **settings}
    if kind == "grub":
        domain = lab.create_guest(build_grub(folder, options), **settings)
    else:
        settings |= {"type": kind, "ramdisk": f"{in_dom0}/initramfs", "extra": options}
        domain = lab.create_guest(folder / "vmlinuz", **settings)
    return LinuxGuest(domain, f"{in_dom0}/root")
