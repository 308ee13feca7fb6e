"""Compiles a test guest, once for each version of its sources."""

import shutil
from pathlib import Path

from tests import debian
from tests.cache import cached, run_tool
from tests.guests.catalogue import GUESTS, Guest

SOURCES = Path(__file__).parent / "sources"

_HEADERS = ("guest.h", "guest.ld")
_LINUX_SHIM = ("pvh_boot.S", "linux_syscall.S", "linux_shim.c")
OCAML5_PACKAGES = ("ocaml", "ocaml-findlib", "liblwt-ocaml-dev", "gcc", "libc6-dev")
_FREESTANDING = (
    *("-O2", "-g", "-Wall", "-Werror", "-ffreestanding", "-fno-pie", "-fno-stack-protector"),
    *("-mgeneral-regs-only", "-fno-optimize-sibling-calls"),
)
_LINK = ("-nostdlib", "-static", "-Wl,--build-id=none,--no-eh-frame-hdr,-T,guest.ld")


def build(name: str) -> Path:
    """Return the ELF of the guest with this name."""
    guest = GUESTS[name]
    image = f"{name}.xen"
    files = [*_HEADERS, *guest.sources, *(_LINUX_SHIM if guest.ocaml else ())]

    def compile_in(folder: Path) -> None:
        for file in files:
            shutil.copy(SOURCES / file, folder)
        (_compile_ocaml if guest.ocaml else _compile_c)(guest, folder, image)

    inputs = [Path(__file__), guest.flags, guest.ocaml, *(SOURCES / file for file in files)]
    return cached(f"guests/{name}", inputs, compile_in) / image


def _gcc(folder: Path, *arguments: str) -> None:
    run_tool("gcc", *_FREESTANDING, f"-ffile-prefix-map={folder}=.", *arguments, cwd=folder)


def _compile_c(guest: Guest, folder: Path, image: str) -> None:
    _gcc(folder, *_LINK, *guest.flags, *guest.sources, "-o", image)


def _compile_ocaml(guest: Guest, folder: Path, image: str) -> None:
    _gcc(folder, "-c", *_LINUX_SHIM)
    command = [
        *("ocamlfind", "ocamlopt", "-g", "-package", "lwt", "-linkpkg", "-ccopt", "-static"),
        *(f"{Path(source).stem}.o" for source in _LINUX_SHIM),
        *(Path(source).name for source in guest.sources),
        *("-o", image),
    ]
    if guest.ocaml == 5:
        command = debian.command_in(debian.chroot("trixie", OCAML5_PACKAGES), folder, *command)
    run_tool(*command, cwd=folder)
