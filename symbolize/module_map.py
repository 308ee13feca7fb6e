"""Finds the module at an address, where modules come and go and may reuse addresses."""

from collections.abc import Iterable, Iterator
from typing import Generic, Protocol, TypeVar


class AddressRange(Protocol):
    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...


ModuleT = TypeVar("ModuleT", bound=AddressRange)


class ModuleMap(Generic[ModuleT]):
    """As with mmap, a module hides whatever was added before it at the same addresses."""

    def __init__(self, modules: Iterable[ModuleT] = ()) -> None:
        self._newest_first: list[ModuleT] = []
        for module in modules:
            self.add(module)

    def __iter__(self) -> Iterator[ModuleT]:
        """Oldest first, so that adding them to another map gives the same picture."""
        return reversed(self._newest_first)

    def add(self, module: ModuleT) -> None:
        """Forgets the modules that it covers wholly, so that reloading one costs no memory."""
        kept = [m for m in self._newest_first if m.start < module.start or m.end > module.end]
        self._newest_first = [module, *kept]

    def at(self, address: int) -> ModuleT | None:
        for module in self._newest_first:
            if module.start <= address < module.end:
                return module
        return None
