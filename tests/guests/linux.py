"""A Linux guest: the kernel of one of the lab's dom0s, with a tiny initramfs."""

import lzma
import re
import shutil
from pathlib import Path

from tests import debian
from tests.cache import cached, run_tool
from tests.guests.builder import SOURCES
from tests.lab.releases import Release

WORKERS = ("computer", "reader", "caller", "faulter", "sender", "hasher", "spawner")
LOAD_MODULES = "for m in af_alg algif_hash wp512; do insmod /$m.ko; done"
READY = "guest is ready"
OPTIONS = "quiet pti=on cryptomgr.notests audit=0 init_on_alloc=0"

_SOURCES = SOURCES / "linux_work.c", SOURCES / "linux_init.sh"
_MODULES = ("af_alg", "algif_hash", "wp512")


def build_linux(release: Release, perf: bool = False) -> Path:
    """Return a folder with `vmlinuz`, `initramfs`, and the same files unpacked in `root`."""
    tree = release.tree()

    def assemble(folder: Path) -> None:
        shutil.copy(next(tree.glob("boot/vmlinuz-*")), folder / "vmlinuz")
        root = folder / "root"
        for name in ("bin", "dev", "proc", "sys", "tmp"):
            (root / name).mkdir(parents=True)
        shutil.copy(next(tree.glob("**/bin/busybox")), root / "bin")
        shutil.copy(_SOURCES[1], root / "init")
        (root / "init").chmod(0o755)
        run_tool("gcc", "-O2", "-Wall", "-Werror", _SOURCES[0], "-o", root / "bin/work")
        for name in (*WORKERS, "short-lived"):
            (root / "bin" / name).symlink_to("work")
        if perf:
            shutil.copy(shutil.which("perf"), root / "bin")
        _add_libraries(root, root / "bin" / ("perf" if perf else "work"))
        for name in _MODULES:
            module = next(tree.glob(f"**/lib/modules/*/kernel/crypto/{name}.ko*"))
            unpack = lzma.decompress if module.suffix == ".xz" else bytes
            (root / f"{name}.ko").write_bytes(unpack(module.read_bytes()))
        pack = "find . | cpio --quiet --create --format=newc --owner=0:0 > ../initramfs"
        run_tool("sh", "-c", pack, cwd=root)

    return cached("guests/linux", [Path(__file__), *_SOURCES, tree.name, perf], assemble)


def build_grub(linux: Path, options: str) -> Path:
    """Return a PVH image that boots this guest. Unlike Xen's own loader, it leaves KASLR on."""
    tree = debian.chroot("bookworm", ["grub-common", "grub-xen-bin"])

    def assemble(folder: Path) -> None:
        files = ["vmlinuz", "initramfs"]
        for name in files:
            shutil.copy(linux / name, folder)
        script = f"linux /vmlinuz {options}\ninitrd /initramfs\nboot\n"
        (folder / "grub.cfg").write_text(script)
        command = ["/usr/bin/grub-mkstandalone", "-O", "i386-xen_pvh", "-o", "grub.xen"]
        command += ["--install-modules=linux normal", "--locales=", "--fonts=", "--themes="]
        command += ["boot/grub/grub.cfg=grub.cfg", *files]
        run_tool("env", "TMPDIR=/usr/src", *debian.command_in(tree, folder, *command))

    return cached("guests/linux-grub", [Path(__file__), linux.name, options], assemble) / "grub.xen"


def _add_libraries(root: Path, program: Path) -> None:
    for library in re.findall(r"(/\S+) \(0x", run_tool("ldd", program)):
        target = root / library.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, target)
