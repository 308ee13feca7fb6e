"""Builds what QEMU boots: Xen, Linux, and dom0's whole file system as an initramfs."""

import gzip
import shutil
import sys
import tomllib
from pathlib import Path

from tests import debian
from tests.cache import REPOSITORY, cached, run_tool
from tests.lab.releases import Release

TESTS_HOME = "/opt/lab"

_FILES = Path(__file__).parent / "dom0"
_MODULES = (
    *("drivers/xen/*.ko*", "drivers/xen/xenfs/*", "drivers/virtio/*", "drivers/char/virtio_cons*"),
    *("fs/9p/*", "fs/netfs/*", "fs/fscache/*", "net/9p/*"),
)
# dom0 unpacks every byte and starts every unit under emulation, and needs none of these.
_UNUSED = (
    *("boot", "dev/*", "**/lib/modules", "**/lib/udev", "usr/lib/debug"),
    *("**/lib/systemd/system/*.target.wants", "**/lib/systemd/system-generators"),
    *("usr/share/doc", "usr/share/man", "usr/share/locale"),
    *("usr/share/perl*", "usr/lib/*/perl*", "usr/lib/*/libperl*", "usr/bin/perl*"),
    *("usr/lib/*/gconv", "usr/lib/xen-*/boot", "usr/share/zoneinfo", "var/lib/apt", "var/cache/*"),
)
_MASKED_UNITS = ("timers.target", "tmp.mount", "systemd-remount-fs.service")
_TEXT_FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/bash\n",
    "etc/group": "root:x:0:\nuser:x:1000:\n",
    "etc/hosts": "127.0.0.1 localhost dom0\n",
    "etc/hostname": "dom0\n",
    "etc/machine-id": "",
    "etc/fstab": "",
    "etc/resolv.conf": "",
    "etc/systemd/system/default.target": "[Unit]\nWants=basic.target lab.service\n",
}


def build_image(release: Release) -> Path:
    """Return a folder that holds `xen`, `vmlinuz` and `initramfs`."""
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], "pytest", "pytest-timeout"]

    def assemble(folder: Path) -> None:
        boot = release.tree() / "boot"
        (folder / "xen").write_bytes(gzip.decompress(next(boot.glob("xen-*.gz")).read_bytes()))
        shutil.copy(next(boot.glob("vmlinuz-*")), folder / "vmlinuz")
        root = folder / "root"
        _copy_userland(release, root)
        _add_modules(release, root)
        _configure(root)
        _add_python_packages(release, root, requirements)
        pack = "find . | cpio --quiet --create --format=newc --owner=0:0 > ../initramfs"
        run_tool("sh", "-c", pack, cwd=root)
        shutil.rmtree(root)

    files = sorted(path for path in _FILES.iterdir() if path.is_file())
    inputs = [Path(__file__), *files, release.tree().name, *requirements]
    return cached(f"lab/xen-{release.xen}", inputs, assemble)


def pip_install(release: Release, target: Path, *arguments: str | Path) -> None:
    """Install wheels for dom0's Python into a folder on the host."""
    options = ("--no-compile", "--only-binary=:all:", f"--python-version={release.python}")
    run_tool(sys.executable, "-m", "pip", "install", *options, "--target", target, *arguments)


def compile_bytecode(release: Release, folder: Path) -> None:
    """Compile with dom0's own Python, but on the host, which is many times faster."""
    compileall = ("/usr/bin/python3", "-B", "-m", "compileall", "-q", ".")
    run_tool(*debian.command_in(release.tree(), folder, *compileall))


def _copy_userland(release: Release, root: Path) -> None:
    tree = release.tree()
    unused = {path for pattern in _UNUSED for path in tree.glob(pattern)}

    def ignored(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(folder, name) in unused]

    shutil.copytree(tree, root, symlinks=True, ignore=ignored)


def _add_modules(release: Release, root: Path) -> None:
    source = next(release.tree().glob("**/lib/modules/*"))
    wanted = [path for pattern in _MODULES for path in source.glob(f"kernel/{pattern}")]
    for path in [*wanted, *source.glob("modules.*")]:
        target = root / "lib/modules" / path.relative_to(source.parent)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
    run_tool(*debian.command_in(root, root, "/sbin/depmod", source.name))


def _configure(root: Path) -> None:
    """Do the little that dom0 needs of the package scripts, which have not run."""
    for folder in ("etc/systemd/system", "opt/busybox", "usr/local/bin", "home/user"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for name, text in _TEXT_FILES.items():
        (root / name).write_text(text)
    shutil.copytree(_FILES, root / TESTS_HOME.lstrip("/") / _FILES.relative_to(REPOSITORY))
    shutil.copy(_FILES / "lab.service", root / "etc/systemd/system")
    (root / "tmp").chmod(0o1777)
    links = {"init": "/lib/systemd/systemd", "var/run": "/run", "var/lock": "/run/lock"}
    links |= {f"etc/systemd/system/{unit}": "/dev/null" for unit in _MASKED_UNITS}
    applets = run_tool(root / "bin/busybox", "--list").split()
    links |= {f"opt/busybox/{applet}": "/bin/busybox" for applet in applets}
    for name, target in links.items():
        run_tool("rm", "-rf", root / name)
        (root / name).symlink_to(target)


def _add_python_packages(release: Release, root: Path, requirements: list[str]) -> None:
    site = root / release.site_packages.lstrip("/")
    pip_install(release, site, *requirements)
    (site / "lab.pth").write_text(f"{TESTS_HOME}\n")
    compile_bytecode(release, site)
    compile_bytecode(release, root / f"usr/lib/python{release.python}")
