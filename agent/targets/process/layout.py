"""Fits the code of many processes into the one address space that a recording has.

An image stays where it was first seen, so the stacks of all processes that run it come out the
same. Code whose addresses are taken is shifted by a multiple of 2**48, which is more than a process
uses.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable

from agent.base.errors import AgentError
from agent.targets.process.updates import ResolvedMapping

_SHIFTS = range(0, 1 << 63, 1 << 48)


class Layout:
    def __init__(self) -> None:
        self.new: list[ResolvedMapping] = []
        """What has been placed, at its new addresses. The reader clears it."""
        self._biases: dict[Hashable, int] = {}
        # Sorted and apart: the start, the end and the `pid`.
        self._taken: list[tuple[int, int, int]] = []

    def shift_of(self, mapping: ResolvedMapping) -> int:
        """What to add to an address in the mapping, modulo 2**64."""
        start, end, path, file, bias, pid = mapping
        key = file or (pid, path), start - bias, end - bias
        if key not in self._biases:
            free = (s for s in _SHIFTS if self._take(start + s, end + s, pid))
            if (shift := next(free, None)) is None:
                raise AgentError("too many programs had code at one address. Use --duration")
            self._biases[key] = bias + shift
            self.new.append(
                mapping._replace(start=start + shift, end=end + shift, bias=bias + shift)
            )
        return (self._biases[key] - bias) % 2**64

    def _take(self, start: int, end: int, pid: int) -> bool:
        """A process's generated code may overlap its own earlier regions, and keeps its names."""
        first, last = bisect_left(self._taken, (start,)), bisect_left(self._taken, (end,))
        if first and self._taken[first - 1][1] > start:
            first -= 1
        met = self._taken[first:last]
        if any(not pid or owner != pid for _, _, owner in met):
            return False
        del self._taken[first:last]
        insort(
            self._taken, (min([start, *(m[0] for m in met)]), max([end, *(m[1] for m in met)]), pid)
        )
        return True
