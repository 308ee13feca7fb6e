"""Tells from a guest's samples when it may have started Linux, or another Linux."""

from agent.base.units import SECOND
from agent.recording.facts import Sample
from symbolize.linux.addresses import IMAGE_AREA, UNKNOWN_CODE

_EXAMINED = 16  # samples of a batch
# Each search reads tens of megabytes, and another system may lie at the same addresses.
_MAX_SEARCHES = 7


class BootWatch:
    def __init__(self) -> None:
        self._has_sign = False
        self._searches = self._next_search = 0

    def observe(self, samples: list[Sample], is_linux: bool) -> None:
        leaves = (int.from_bytes(sample.stack[:8], "little") for sample in samples[-_EXAMINED:])
        if is_linux:
            self._has_sign = UNKNOWN_CODE in leaves
        else:
            self._has_sign = any(IMAGE_AREA.start <= leaf < IMAGE_AREA.stop for leaf in leaves)

    def is_due(self, now: int) -> bool:
        """Whether to search now. The waits between searches double."""
        if not self._has_sign or now < self._next_search or self._searches == _MAX_SEARCHES:
            return False
        self._next_search = now + (SECOND << self._searches)
        self._searches += 1
        return True
