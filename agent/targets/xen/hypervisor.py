"""Xen's own code as a module, for the samples that land in it."""

from contextlib import suppress
from pathlib import Path

from agent.recording.code import WAKE_UP, XEN
from agent.recording.modules import Module
from agent.targets.xen.host import Host
from symbolize.errors import ImageError
from symbolize.image import open_image
from symbolize.lookup import Names
from symbolize.names.generated import GeneratedCode

# Xen's code and its stubs lie here in every release that we know.
XEN_CODE = range(0xFFFF82D000000000, 0xFFFF830000000000)
# This part of the address space is set aside for a hypervisor, and holds no code.
WAKE_UP_ADDRESS = 0xFFFF800000000000

_ELF_GZIP_XZ = (b"\x7fELF", b"\x1f\x8b", b"\xfd7zXZ")


def xen_module(host: Host, symbols: Path | None) -> Module:
    """`symbols` is xen-syms or a list such as its map. Without it, Xen itself is asked."""
    image, names = None, None
    if symbols and _is_image(symbols):
        image = open_image(symbols)
        names = Names(image)
    elif symbols:
        names = Names(None, [symbols])
    elif host.symbol_file:
        with suppress(OSError, ImageError):  # Xen may have been built without its symbols
            names = Names(None, [host.symbol_file])
    return Module(symbols or "xen", XEN_CODE.start, XEN_CODE.stop, 0, names, image, XEN)


def wake_up_module() -> Module:
    """The one frame that stands for Xen putting a vCPU to sleep, and waking it."""
    names = Names(None, generated=[GeneratedCode(WAKE_UP, WAKE_UP_ADDRESS, 1)])
    return Module("xen", WAKE_UP_ADDRESS, WAKE_UP_ADDRESS + 1, 0, names, label=XEN)


def _is_image(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(8).startswith(_ELF_GZIP_XZ)
