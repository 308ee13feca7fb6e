"""Follows the kernel's modules and BPF programs, as samples turn up in them."""

from collections.abc import Collection, Iterator

from agent.recording.code import MODULE_PATH
from agent.recording.modules import Module
from symbolize.linux.layout import Layout
from symbolize.linux.regions import Region, Regions
from symbolize.lookup import Names
from symbolize.module_map import ModuleMap
from symbolize.names.generated import GeneratedCode
from symbolize.words import ReadMemory

_MAX_LOOKUPS = 256  # for one batch
_MAX_REGIONS = 1024
_MAX_FUNCTIONS = 1 << 19
_BPF = "[bpf]"


class LoadedCode:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._known = ModuleMap[Region]()
        self._regions_left, self._functions_left = _MAX_REGIONS, _MAX_FUNCTIONS

    def unnamed(self, start: int, end: int = 2**64 - 1) -> Module:
        """The kernel has no name for a classic BPF filter, nor for its trampolines."""
        name = "[BPF or generated code]" if self._layout["has_modules"] else "[module or BPF]"
        names = Names(None, generated=[GeneratedCode(name, 0, end - start)])
        return Module("[generated]", start, end, start, names)

    def changes(self, read: ReadMemory, addresses: Collection[int]) -> Iterator[Module]:
        """The modules to add, so that these addresses are named as they are now."""
        regions, lookups, settled = Regions(read, self._layout), _MAX_LOOKUPS, range(0)
        # Those with names come first, since a stale name is worse than none.
        for address in sorted(addresses, key=lambda a: (not self._named(a), a)):
            if address in settled or (lookups := lookups - 1) < 0:
                continue
            known, found = self._named(address), regions.at(address)
            if known and found != known:
                # The samples may be of either, so this batch's get no names.
                self._known.add(Region(known.start, known.end, ""))
                yield self.unnamed(known.start, known.end)
            elif found and not known and min(self._regions_left, self._functions_left) > 0:
                self._known.add(found)
                yield self._module(regions, found)
            if region := known or found:
                settled = range(region.start, region.end)

    def _named(self, address: int) -> Region | None:
        region = self._known.at(address)
        return region if region and region.name else None

    def _module(self, regions: Regions, region: Region) -> Module:
        functions = regions.functions(region)
        self._regions_left -= 1
        self._functions_left -= len(functions)
        label = f"[{region.name}]" if region.module else _BPF
        names = Names(None, source=functions)
        return Module(MODULE_PATH, region.start, region.end, region.start, names, label=label)
