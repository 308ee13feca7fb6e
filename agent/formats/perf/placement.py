"""Places the modules of a profile in one address space, each where it ran if that is free."""

from bisect import bisect_left
from collections import defaultdict

from agent.formats.perf.elf import Elf
from agent.formats.perf.markers import MARKERS_START
from agent.formats.perf.module_elf import MAX_FUNCTION, ModuleElf, of_recorded_module
from agent.recording.code import Location

_SPARE_START = 2 * MARKERS_START


class ModulePlacement:
    """Merged recordings, `exec` and generated code all put different code at one address."""

    def __init__(self, locations: list[Location]) -> None:
        self.addresses = [location.address for location in locations]
        """For each location, the address at which perf finds its name."""
        self.mappings: list[tuple[int, Elf]] = []
        self._spare = _SPARE_START
        self._nameless = sorted(each.address for each in locations if not each.function)
        groups = defaultdict(list)
        for index, location in enumerate(locations):
            if module := location.module:
                groups[module._replace(advice="")].append(index)
        for module, indexes in groups.items():
            members = [locations[index] for index in indexes]
            generated = of_recorded_module(module, {m.function for m in members if m.function})
            start = self._place(generated, module.bias, members)
            for index, location in zip(indexes, members, strict=True):
                offset = _offset(generated, location)
                if offset is not None:
                    self.addresses[index] = start + offset

    def _place(self, generated: ModuleElf, bias: int, members: list[Location]) -> int:
        start, size = (generated.elf.start + bias) % 2**64, generated.elf.size
        own = sum(not m.function and start <= m.address < start + size for m in members)
        nameless = bisect_left(self._nameless, start + size) - bisect_left(self._nameless, start)
        taken = any(start < at + elf.size and at < start + size for at, elf in self.mappings)
        if taken or nameless > own or generated.moved is not None:
            start, self._spare = self._spare, self._spare + size
        self.mappings.append((start, generated.elf))
        return start


def _offset(generated: ModuleElf, location: Location) -> int | None:
    """Of the location in the generated file's code, if it is there."""
    address, function = location.link_address, location.function
    if generated.moved is not None:
        if not function or address - function.start >= MAX_FUNCTION:
            return None
        address += generated.moved[function] - function.start
    # The generated file leaves out address 0, so the first instruction there is taken from 1.
    offset = max(address, 1) - generated.elf.start
    return offset if 0 <= offset < generated.elf.size else None
