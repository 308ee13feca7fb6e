"""A guest's code, made ready for naming and unwinding."""

from functools import cached_property

from agent.recording.modules import Module
from agent.targets.image_options import ImageOptions
from agent.targets.xen.idling import idle_addresses
from symbolize.address_space import AddressSpace, LoadedModule, PreparedImage
from symbolize.image import Image
from symbolize.lookup import Names
from symbolize.unwind.memory import Memory
from symbolize.unwind.walker import Walker


class Kernel:
    """Without an image, it is one module of unknown code that has the guest's name."""

    def __init__(self, image: Image | None, name: str, hvm: bool, options: ImageOptions) -> None:
        self.image = image
        self._hvm = hvm
        start, end = _extent(image)
        names = Names(image, options.symbol_files)
        self.module = Module(image.path if image else name, start, end, 0, names, image)
        self.loaded = LoadedModule(start, end, PreparedImage.of(image) if image else None)

    @cached_property
    def idle_addresses(self) -> set[int]:
        return idle_addresses(self.image, self._hvm) if self.image else set()

    def new_walker(self) -> Walker:
        return AddressSpace(Memory(), [self.loaded]).walker


def _extent(image: Image | None) -> tuple[int, int]:
    if image is None:
        return 0, 2**64 - 1
    return min(start for start, _ in image.text_ranges), max(end for _, end in image.text_ranges)
