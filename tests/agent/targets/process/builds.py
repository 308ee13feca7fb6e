"""Compiles the small programs that these tests sample, once for each version of their sources."""

import shutil
from pathlib import Path

from tests import debian
from tests.cache import cached, run_tool
from tests.guests import GUESTS
from tests.guests.builder import OCAML5_PACKAGES
from tests.guests.builder import SOURCES as GUEST_SOURCES

SOURCES = Path(__file__).parent / "programs"

_COMMON = ("-O2", "-g", "-Wall", "-Werror", "-Wno-unused", "-fno-optimize-sibling-calls")
_PROGRAM = ("-fno-builtin", "-rdynamic", "-pthread")


def compile_c(source: Path, name: str, *flags: str) -> Path:
    def fill(folder):
        run_tool("gcc", *_COMMON, f"-I{SOURCES}", *flags, source, "-o", folder / name)

    return cached(f"processes/{name}", [source, SOURCES / "work.h", _COMMON, flags], fill) / name


def workloads(*flags: str) -> Path:
    return compile_c(SOURCES / "workloads.c", "workloads", *_PROGRAM, *flags)


def side_effects() -> Path:
    return compile_c(SOURCES / "side_effects.c", "side_effects", *_PROGRAM)


def without_perf() -> Path:
    return compile_c(SOURCES / "without_perf.c", "without_perf")


def plugin(worker: str) -> Path:
    return compile_c(SOURCES / "plugin.c", f"{worker}.so", "-shared", "-fPIC", f"-DNAME={worker}")


def loaded_image() -> Path:
    link = "-Wl,-e,unikernel_start,-Ttext-segment=0x100000"
    return compile_c(SOURCES / "loaded.c", "loaded.spt", "-static", "-nostdlib", "-no-pie", link)


def ocaml(guest_name: str) -> Path:
    """A test guest's program as a developer would build it: dynamically linked, and a PIE."""
    guest = GUESTS[guest_name]
    sources = [GUEST_SOURCES / source for source in guest.sources]

    def fill(folder):
        for source in sources:
            shutil.copy(source, folder)
        command = ["ocamlfind", "ocamlopt", "-g", "-package", "lwt", "-linkpkg"]
        command += [*(source.name for source in sources), "-o", guest_name]
        if guest.ocaml == 5:
            command = debian.command_in(_ocaml5_root(), folder, *command)
        run_tool(*command, cwd=folder)

    return cached(f"processes/{guest_name}", sources, fill) / guest_name


def ocaml_argv(guest_name: str) -> list[Path | str]:
    """OCaml 5 comes from a newer Debian, and needs its libc."""
    if GUESTS[guest_name].ocaml != 5:
        return [ocaml(guest_name)]
    libraries = _ocaml5_root() / "usr/lib/x86_64-linux-gnu"
    return [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, ocaml(guest_name)]


def _ocaml5_root() -> Path:
    return debian.chroot("trixie", OCAML5_PACKAGES)
