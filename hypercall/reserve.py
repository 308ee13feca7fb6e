"""Keeps count of what our mappings take from a guest whose memory is populated on demand.

Mapping a frame that the guest has never touched takes a page from its reserve, and Xen crashes a
guest whose reserve runs out. Xen does not say beforehand which frames those are. But such a frame
turns out blank and the reserve shrinks, and every other mapping is free.
"""

from collections.abc import Sequence

from hypercall.errors import XenError
from hypercall.layouts import PAGE_SIZE
from hypercall.xen import Xen

_SHARE = 16  # we may take one page in so many
_LARGE_PAGE = 512  # pages, which Xen may populate all at once
_MAX_REMEMBERED = 1 << 14
_BLANK_PAGE = bytes(PAGE_SIZE)


class Reserve:
    def __init__(self, xen: Xen, domain_id: int) -> None:
        self._xen = xen
        self._domain_id = domain_id
        self._in_use: set[int] = set()
        self._taken = 0
        self._pages = 0
        self.is_short = True
        """Whether the guest has more untouched frames than reserve. Once over, that stays so."""
        self._look()

    def affordable(self, frames: Sequence[int]) -> int:
        """How many of these frames, from the first on, may be mapped now."""
        if not self.is_short or self._in_use.issuperset(frames):
            return len(frames)
        try:
            self._look()
        except XenError:
            return 0
        spare = max((self._pages + self._taken) // _SHARE - self._taken, 0)
        risks = [index for index, frame in enumerate(frames) if frame not in self._in_use]
        return risks[spare] if self.is_short and spare < len(risks) else len(frames)

    def account(self, frames: Sequence[int], contents: bytes) -> None:
        """Take note of frames that have just been mapped."""
        blank = 0
        for index, frame in enumerate(frames):
            if contents.startswith(_BLANK_PAGE, index * PAGE_SIZE):
                blank += 1
                self._in_use.discard(frame)  # Xen may take a blank page back.
            elif len(self._in_use) < _MAX_REMEMBERED:
                self._in_use.add(frame)
        if blank:
            before = self._pages
            try:
                self._look()
            except XenError:
                self._pages = 0
            self._taken += min(blank * _LARGE_PAGE, max(before - self._pages, 0))

    def _look(self) -> None:
        target = self._xen.pod_target(self._domain_id)
        returned = max(target.pod_cache_pages - self._pages, 0)
        self._taken = max(self._taken - returned, 0)
        self._pages = target.pod_cache_pages
        self.is_short = target.pod_entries > target.pod_cache_pages
