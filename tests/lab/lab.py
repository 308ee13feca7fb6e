"""A running Xen host as tests use it: commands and files in dom0, guests, and the product."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests import guests
from tests.cache import run_tool
from tests.lab import product
from tests.lab.channel import TIMEOUT, Channel, Process
from tests.lab.domain import Domain, Status
from tests.lab.image import TESTS_HOME
from tests.lab.machine import Machine
from tests.lab.releases import RELEASES

WORKDIR = "/work"

_CLEAN_UP = f"""
xl list | while read -r name id rest; do
    case $id in ID|0) ;; *) xl destroy "$id" ;; esac
done
vcpu=0
for cpu; do xl vcpu-pin 0 $vcpu "$cpu" || exit; vcpu=$((vcpu + 1)); done
rm -rf {WORKDIR} /guests && mkdir -m 1777 {WORKDIR} && mkdir /guests
"""


class Lab:
    def __init__(self, version: str, machine: Machine, channel: Channel) -> None:
        self.version = version
        self.release = RELEASES[version]
        self.share = machine.share
        """A host folder that dom0 sees as /share."""
        self.qmp = machine.qmp
        self.inject_nmi = machine.inject_nmi
        self._cpus = machine.cpus
        self._channel = channel

    def start(
        self,
        *argv: object,
        env: dict[str, str] | None = None,
        cwd: str = WORKDIR,
        fresh: bool = False,
    ) -> Process:
        """Start a command in dom0, as root, and leave it running.

        `unikprof-agent` and `python3` are forked with their imports done, unless they are `fresh`.
        """
        return self._channel.start([str(word) for word in argv], env or {}, cwd, fresh)

    def run(
        self,
        *argv: object,
        stdin: bytes = b"",
        timeout: float = TIMEOUT,
        check: bool = True,
        text: bool = True,
        **start_options,
    ) -> subprocess.CompletedProcess:
        """Run a command in dom0 to its end. With `check`, a failure raises with its output."""
        process = self.start(*argv, **start_options)
        process.write(stdin)
        return process.finish(timeout, check=check, text=text)

    def shell(self, script: str, **options) -> subprocess.CompletedProcess:
        return self.run("sh", "-c", script, **options)

    def pytest(self, *arguments: str, timeout: float = 500, **options):
        """Run pytest inside dom0. Paths are relative to the repository."""
        command = ("python3", "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments)
        return self.run(*command, cwd=TESTS_HOME, timeout=timeout, **options)

    def put(self, source: Path, target: str) -> str:
        """Copy a host file onto dom0's RAM disk, and return `target`."""
        with self._exchange() as (here, there):
            shutil.copy(source, here / "file")
            self.run("cp", f"{there}/file", target)
        return target

    def read(self, path: str) -> bytes:
        with self._exchange() as (here, there):
            self.run("cp", path, f"{there}/file")
            return (here / "file").read_bytes()

    def create_guest(
        self, guest: str | Path, name: str | None = None, *, paused: bool = False, **settings
    ) -> Domain:
        """Boot one of tests.guests, or a PVH image on the host. `settings` are those of xl.cfg."""
        image = guest if isinstance(guest, Path) else guests.build(guest)
        name = name or image.stem
        config = {"name": name, "type": "pvh", "memory": 64, "vcpus": 1}
        if known := guests.GUESTS.get(guest):
            config |= {"type": known.type, "memory": known.memory_mib, "vcpus": known.vcpus}
        config |= {"kernel": f"/guests/{image.name}", "on_crash": "destroy", **settings}
        config.setdefault("cpus", self._cpus.guests[: config["vcpus"]])
        self.put(image, config["kernel"])
        text = "".join(f"{key} = {json.dumps(value)}\n" for key, value in config.items())
        flags = "-qp" if paused else "-q"
        create = f'cat > /guests/xl.cfg && xl create {flags} /guests/xl.cfg && xl domid "$0"'
        number = self.run("sh", "-c", create, name, stdin=text.encode()).stdout
        return Domain(self, name, int(number), config["kernel"])

    def domains(self) -> list[Status]:
        """Return every domain but dom0, dying ones included."""
        return [Status.parse(row) for row in self.run("xl", "list").stdout.splitlines()[2:]]

    def pin_dom0(self, cpus: str) -> None:
        """Move dom0, until the next clean-up."""
        self.run("xl", "vcpu-pin", 0, "all", cpus)

    def clean_up(self) -> None:
        """Kill our commands, destroy all guests, pin dom0 again and empty the working folder."""
        self._channel.reset()
        self.run("sh", "-c", _CLEAN_UP, "sh", *self._cpus.dom0, cwd="/")

    def install(self, wheel: Path | None = None) -> None:
        """Replace dom0's unikprof with a wheel, or with the work tree, and its tests with ours."""
        old = [f"{self.release.site_packages}/{name}" for name in (*product.PACKAGES, "unikprof-*")]
        with self._exchange() as (here, there):
            product.stage(self.release, here / "root", wheel)
            run_tool("tar", "-cf", here / "root.tar", "-C", here / "root", "usr", "opt")
            remove = f"rm -rf {' '.join(old)} {TESTS_HOME}/tests"
            self.shell(f"{remove} && cat {there}/root.tar | tar -xo", cwd="/")
        self._channel.reload()

    @contextmanager
    def _exchange(self) -> Iterator[tuple[Path, str]]:
        """Yield a scratch folder in the share, by its host path and by its dom0 path."""
        with tempfile.TemporaryDirectory(dir=self.share) as name:
            yield Path(name), f"/share/{Path(name).name}"
