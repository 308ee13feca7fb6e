"""Functions of a stripped image: bounds from the FDEs, names from its runtime's tables."""

from collections.abc import Iterable

from symbolize.image import Image
from symbolize.names.function import Function
from symbolize.names.naming import Naming


class FrameFunctions:
    def __init__(self, image: Image, naming: Naming) -> None:
        self._image = image
        self._bounds = image.bounds
        self._naming = naming

    def start_at(self, address: int) -> int | None:
        span = self._bounds.around(address)
        return span[0] if span else None

    def starts(self) -> Iterable[int]:
        return self._bounds.starts

    def family(self, start: int) -> list[Function]:
        """A whole compilation unit at once, since functions of the same name lie within one."""
        own = self._bounds.around(start)
        assert own is not None
        spans = {own}
        if unit := self._naming.unit_around(*own):
            spans.update(self._bounds.between(*unit))
        return [self._describe(*span) for span in sorted(spans)]

    def _describe(self, start: int, end: int) -> Function:
        name = self._address_name(start)
        function = self._naming.describe_stripped(Function(name, "", start, end - start))
        return function._replace(base_name=function.name)

    def _address_name(self, start: int) -> str:
        """Every library has a function at such an address, so its name goes with it."""
        image = self._image
        return f"sub_{start:x}" + (f" ({image.path.name})" if image.position_independent else "")
