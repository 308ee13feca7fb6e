"""The QEMU process that is the lab's Xen host, and the folder with its sockets and console."""

import fcntl
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from tests.cache import BUILD
from tests.lab.channel import Channel
from tests.lab.dom0.server import PORTS
from tests.lab.errors import LabError
from tests.lab.image import build_image
from tests.lab.releases import Release


class Cpus(NamedTuple):
    """The physical CPUs of guests, and those of dom0, which has a vCPU pinned to each."""

    guests: tuple[str, ...]
    dom0: tuple[str, ...]
    topology: str = ""
    """More of QEMU's `-smp`, such as `,sockets=2`."""
    model: str = ""
    """More of QEMU's `-cpu`."""
    scheduler: str = "credit2"


# No guest may run on CPU 0. Whenever any CPU restores its FPU state, QEMU rewrites CPU 0's
# virtualization flags without a lock, which now and then crashes a guest there or stops the CPU.
# On a host with two cores, all slows down severalfold while both guest CPUs are busy.
THREE_CPUS = Cpus(guests=("1", "2"), dom0=("0",))
# For timings. Xen makes its CPUs wait for each other, so each needs a host core to itself.
TWO_CPUS = Cpus(guests=("1",), dom0=("0",))

# With SMAP, SMEP or five-level paging, a PV dom0 crashes at once under emulation.
# Fast string instructions are slow there, since they go a byte at a time.
_CPU_MODEL = "max,-smap,-smep,-la57,-erms,-fsrm"
_XEN_OPTIONS = (
    "console=com1 guest_loglvl=all dom0_mem=1280M,max:1280M spec-ctrl=no xpti=false bootscrub=0"
)
# With fixed addresses, QEMU need not translate a program again each time that it starts.
_LINUX_OPTIONS = (
    "console=hvc0 mitigations=off norandmaps quiet init_on_alloc=0 audit=0 cryptomgr.notests"
)

_MSI_ADDRESS, _MSI_DESTINATION_SHIFT, _MSI_NMI = 0xFEE0_0000, 12, 0x400


class Machine:
    def __init__(
        self, folder: Path, qemu: subprocess.Popen | None = None, cpus: Cpus = THREE_CPUS
    ) -> None:
        self.cpus = cpus
        self.folder = folder
        self.share = folder / "share"
        self._qemu = qemu

    @classmethod
    def start(cls, release: Release, cpus: Cpus, *, persistent: bool = False) -> "Machine":
        """Start QEMU. Unless it is persistent, it dies with this process."""
        image = build_image(release)
        # Not under build/, because the path of a Unix socket has room for 107 bytes only.
        folder = Path(tempfile.mkdtemp(prefix="unikprof-lab-"))
        (folder / "share").mkdir()
        die_with_us = [] if persistent else ["setpriv", "--pdeathsig=KILL"]
        with (folder / "console.log").open("ab") as console:
            qemu = subprocess.Popen(
                [*die_with_us, *_qemu_command(folder, cpus)],
                cwd=image,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )
        machine = cls(folder, qemu, cpus)
        while not machine.is_running():
            if qemu.poll() is not None:
                raise LabError(f"QEMU did not start:\n{machine.console_tail()}")
            time.sleep(0.1)
        machine._pin_threads(qemu.pid)
        return machine

    def _pin_threads(self, pid: int) -> None:
        """Xen spins while it waits for another CPU, for a whole time slice if both share a core."""
        cores = sorted(os.sched_getaffinity(0))
        threads = [cpu["thread-id"] for cpu in self.qmp("query-cpus-fast")]
        os.sched_setaffinity(threads[int(self.cpus.guests[0])], cores[:1])
        os.sched_setaffinity(threads[int(self.cpus.dom0[0])], cores[-1:])
        # QEMU's main thread fires the emulated timers, so it must not wait behind a busy CPU.
        os.sched_setaffinity(pid, cores[-1:])
        with suppress(OSError):  # Only root may favour QEMU over the host's other work.
            os.sched_setscheduler(pid, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(1))
            Path(f"/proc/{pid}/autogroup").write_text("-10")

    def inject_nmi(self) -> None:
        """Interrupt the first CPU of the guests, as a device would.

        QMP's `inject-nmi` reaches only CPU 0, but QEMU's test protocol can write an MSI.
        """
        address = _MSI_ADDRESS | int(self.cpus.guests[0]) << _MSI_DESTINATION_SHIFT
        with self._connect("qtest") as connection, connection.makefile("rb") as lines:
            connection.sendall(f"writel {address:#x} {_MSI_NMI:#x}\n".encode())
            if (reply := lines.readline()) != b"OK\n":
                raise LabError(f"QEMU refused the NMI: {reply!r}")

    def is_running(self) -> bool:
        try:
            return self.qmp("query-status")["running"]
        except (FileNotFoundError, ConnectionError):
            return False

    def stop(self) -> None:
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
        elif self.is_running():
            self.qmp("quit")
        shutil.rmtree(self.folder, ignore_errors=True)

    def console_tail(self) -> str:
        lines = (self.folder / "console.log").read_text(errors="backslashreplace").splitlines()
        return "\n".join(lines[-40:])

    def qmp(self, command: str, **arguments: object):
        """Run a command of QEMU's machine protocol, and return its result."""
        with self._connect("qmp") as connection, connection.makefile("rb") as lines:
            connection.settimeout(120)
            for request in ("qmp_capabilities", {}), (command, arguments):
                message = dict(zip(("execute", "arguments"), request, strict=True))
                connection.sendall(json.dumps(message).encode())
                replies = (r for r in map(json.loads, lines) if "return" in r or "error" in r)
                if (reply := next(replies, None)) is None:
                    raise ConnectionResetError("QEMU has stopped")
                if "error" in reply:
                    raise LabError(f"QEMU refused {command}: {reply['error']['desc']}")
            return reply["return"]

    def open_channel(self, resources: ExitStack) -> Channel:
        """Connect to a port that no other client is using, until `resources` closes."""
        for port in range(PORTS):
            claim = resources.enter_context((self.folder / f"port{port}.lock").open("w"))
            try:
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            channel = Channel(self._connect(f"port{port}"), self.console_tail)
            resources.callback(channel.close)
            return channel
        raise LabError(f"the lab already has {PORTS} clients")

    def _connect(self, name: str) -> socket.socket:
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(str(self.folder / name))
            on_failure.pop_all()
        return connection


def _qemu_command(folder: Path, cpus: Cpus) -> list[str]:
    xen_options = f"{_XEN_OPTIONS} dom0_max_vcpus={len(cpus.dom0)} sched={cpus.scheduler}"
    command = [
        *("qemu-system-x86_64", "-accel", "tcg,thread=multi", "-cpu", _CPU_MODEL + cpus.model),
        *("-m", "2048", "-nodefaults", "-no-reboot"),
        *("-display", "none", "-serial", "stdio", "-qmp", f"unix:{folder}/qmp,server=on,wait=off"),
        *("-qtest", f"unix:{folder}/qtest,server=on,wait=off", "-qtest-log", "none"),
        *("-smp", f"{len(cpus.guests + cpus.dom0)}{cpus.topology}"),
        *("-kernel", "xen", "-append", xen_options),
        *("-initrd", f"vmlinuz {_LINUX_OPTIONS},initramfs"),
        *("-virtfs", f"local,path={folder}/share,mount_tag=share,security_model=none"),
        *("-virtfs", f"local,path={BUILD},mount_tag=build,security_model=none,readonly=on"),
        *("-device", "virtio-serial-pci"),
    ]
    for port in range(PORTS):
        command += ["-chardev", f"socket,id=port{port},path={folder}/port{port},server=on,wait=off"]
        command += ["-device", f"virtserialport,chardev=port{port}"]
    return command
