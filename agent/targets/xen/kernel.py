"""A guest's code, made ready for naming and unwinding."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from agent.recording.modules import Module
from agent.targets.image_options import ImageOptions
from agent.targets.xen.idling import idle_addresses
from hypercall.guest_memory import GuestMemory
from symbolize.address_space import AddressSpace, LoadedModule, PreparedImage
from symbolize.image import Image
from symbolize.linux.addresses import KERNEL
from symbolize.lookup import Names
from symbolize.unwind.memory import Memory
from symbolize.unwind.walker import Walker

if TYPE_CHECKING:
    from agent.targets.xen.linux.system import LinuxSystem


class Kernel:
    """Without an image, it is one module of unknown code that has the guest's name.

    Linux has no image here, and is unwound and named by `linux`.
    """

    def __init__(
        self,
        image: Image | None,
        name: str,
        hvm: bool,
        options: ImageOptions,
        linux: "LinuxSystem | None" = None,
    ) -> None:
        self.image = image
        self.linux = linux
        self._hvm = hvm
        start, end = _extent(image)
        names = Names(image, options.symbol_files)
        self.module = Module(image.path if image else name, start, end, 0, names, image)
        self.module = linux.module if linux else self.module
        self.loaded = LoadedModule(start, end, PreparedImage.of(image) if image else None)

    @property
    def modules(self) -> list[Module]:
        return self.linux.modules if self.linux else [self.module]

    @cached_property
    def idle_addresses(self) -> set[int]:
        return idle_addresses(self.image, self._hvm) if self.image else set()

    def new_walker(self) -> Walker:
        return AddressSpace(Memory(), [self.loaded]).walker


def has_processes(context: Any) -> bool:
    """Such a system keeps each CPU's variables at GS, in the upper half. Unikernels do not."""
    return max(context.gs_base_kernel, context.gs_base_user) >= KERNEL


def linux_kernel(
    guest: GuestMemory, hvm: bool, read_context: Callable[[], Any], name: str, options: ImageOptions
) -> Kernel | None:
    """None unless the guest runs Linux. `read_context` gives a vCPU's registers afresh."""
    if not has_processes(read_context()):
        return None
    from agent.targets.xen.linux.reader import find_linux
    from agent.targets.xen.linux.system import LinuxSystem

    try:
        found = find_linux(guest, hvm, read_context)
    finally:
        guest.unmap()
    linux = LinuxSystem(found, guest, hvm, name, options) if found else None
    return Kernel(None, name, hvm, options, linux) if linux else None


def _extent(image: Image | None) -> tuple[int, int]:
    if image is None:
        return 0, 2**64 - 1
    return min(start for start, _ in image.text_ranges), max(end for _, end in image.text_ranges)
