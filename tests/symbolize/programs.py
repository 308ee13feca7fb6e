"""Small images built from tests/symbolize/sources, and the memory of a guest that runs one."""

import shutil
from pathlib import Path

from tests.cache import cached, run_tool

SOURCES = Path(__file__).parent / "sources"
PAGE = 4096

_SCRIPT = """SECTIONS {
  .text : { KEEP(*(.text.boot)) *(.text .text.*) }
  .eh_frame : { KEEP(*(.eh_frame)) }
}"""


def _build(name, files, command):
    def fill(folder):
        for file in files:
            shutil.copy(SOURCES / file, folder)
        (folder / "link.ld").write_text(_SCRIPT)
        run_tool(*command, *files, "-o", name, cwd=folder)

    inputs = [_SCRIPT, command, *(SOURCES / file for file in files)]
    return cached(f"names/{name}", inputs, fill) / name


def kernel(*flags):
    """Linked at 0, with data in its text, no build id, and a discarded function."""
    command = ["gcc", "-O2", "-g", "-fno-pie", "-ffunction-sections", "-nostdlib", "-static"]
    link = "-Wl,--build-id=none,--gc-sections,-T,link.ld"
    return _build("kernel", ["work.c", "other.c", "layout.S"], [*command, link, *flags])


def library(*flags):
    return _build(
        "libwork.so", ["work.c", "other.c"], ["gcc", "-O2", "-g", "-shared", "-fPIC", *flags]
    )


def shop(*flags):
    """An OCaml executable that exports no symbols."""
    return _build(
        "shop", ["shop.ml"], ["ocamlopt", "-g", "-ccopt", "-Wl,--no-export-dynamic", *flags]
    )


def strip(source, target, *options):
    target.parent.mkdir(parents=True, exist_ok=True)
    run_tool("objcopy", *(options or ["--strip-all"]), source, target)
    return target


class GuestMemory:
    """An image as loaded, amid zeros, which counts the pages read that the image does not fill."""

    def __init__(self, image):
        self.pages = {}
        self.untouched_read = set()
        self.bytes_read = 0
        for segment in image.segments:
            self.write(segment.address, segment.data)

    def write(self, address, content):
        while content:
            offset = address % PAGE
            part, content = content[: PAGE - offset], content[PAGE - offset :]
            page = self.pages.setdefault(address // PAGE, bytearray(PAGE))
            page[offset : offset + len(part)] = part
            address += len(part)

    def read(self, address, size):
        numbers = range(address // PAGE, (address + size - 1) // PAGE + 1)
        self.untouched_read.update(number for number in numbers if number not in self.pages)
        self.bytes_read += size
        content = b"".join(self.pages.get(number, bytes(PAGE)) for number in numbers)
        return content[address % PAGE :][:size]
