"""Root frames such as `[idle]`. perf knows only addresses, so each is a function of its own."""

import struct
from collections.abc import Iterable

from agent.formats.perf.elf import Symbol, build_elf
from agent.profile.view import IDLE, root_names
from agent.recording.code import XEN, Location

# Not canonical, so no real code is there.
MARKERS_START = 0x0100_0000_0000_0000
_SIZE = 16


class Markers:
    def __init__(self, ends: Iterable[int]) -> None:
        of_ends = (name for end in sorted(ends) for name in root_names(False, end, Location(0)))
        names = dict.fromkeys([IDLE, XEN, *root_names(False, 0, None), *of_ends])
        self._addresses = {name: MARKERS_START + _SIZE * i for i, name in enumerate(names)}
        span = range(MARKERS_START, MARKERS_START + _SIZE * len(names))
        symbols = (Symbol(address, _SIZE, name) for name, address in self._addresses.items())
        self.elf = build_elf("unikprof", span, b"", symbols)

    def frames(self, idle: bool, end: int, outermost: Location | None) -> bytes:
        """What follows a sample's own frames in its call chain."""
        names = reversed(root_names(idle, end, outermost))
        return b"".join(struct.pack("<Q", self._addresses[name]) for name in names)
