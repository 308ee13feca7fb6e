# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Reads a guest's virtual memory in place, through its own page tables.

The entries of those tables hold guest frame numbers under HVM and PVH, and machine frame numbers
under PV. Either kind is what the foreign-mapping call takes, so one walk serves both.
"""

from array import array
from collections import deque
from collections.abc import MutableSequence, Sequence
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.libc.string import memset

from hypercall.domains import Domain
from hypercall.layouts import PAGE_SIZE
from hypercall.reserve import Reserve
from hypercall.transport import SharedRegion, Transport
from hypercall.xen import Xen

if TYPE_CHECKING:
    from cython.cimports.hypercall.guest_memory import Slot

_MAP_CALLS_PER_SAMPLE = cython.declare(cython.uint, 64)
# The table in the .pxd has twice as many slots, so a search always ends.
_MAX_MAPPINGS = cython.declare(cython.uint, 4096)
_SLOT_SHIFT = cython.declare(cython.int, 64 - 13)
_SPREAD = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)
# Mapping this many frames holds the guest hardly longer than mapping one, and stacks and promises
# that are made anew lie close together.
_BATCH = cython.declare(cython.uint, 32)
_MAX_BATCHES = cython.declare(cython.int, 1024)
# A frame that the guest has ballooned out stays readable but stale, so no mapping lives long.
_MAPPINGS_LAST = 10 * 10**9  # nanoseconds
_FRAME_BITS = cython.declare(cython.ulonglong, 0x000F_FFFF_FFFF_F000)
_PRESENT = cython.declare(cython.ulonglong, 1 << 0)
_LARGE_PAGE = cython.declare(cython.ulonglong, 1 << 7)
_CR0_PAGING = cython.declare(cython.ulonglong, 1 << 31)
_CR4_PAE = cython.declare(cython.ulonglong, 1 << 5)
_CR4_FIVE_LEVELS = cython.declare(cython.ulonglong, 1 << 12)
_NO_PAGING = cython.declare(cython.int, 0)
_OTHER_PAGING = cython.declare(cython.int, -1)


class GuestMemory:
    """Mapped frames are kept. Translations are not, since a guest may change its tables.

    A guest has a `reserve` if its memory may be populated on demand.
    """

    if TYPE_CHECKING:
        _slots: Any

    def __init__(
        self, transport: Transport, domain_id: int, hvm: bool, reserve: Reserve | None = None
    ) -> None:
        self._transport = transport
        self._domain_id = domain_id
        self._hvm = hvm
        self._mappings: deque[tuple[int, int, int, SharedRegion]] = deque()
        """When each was made, its first frame and its count. The oldest is first."""
        self._reserve = reserve
        self._slot_count = self._batch_count = self._now = 0
        self._levels = _OTHER_PAGING

    def use_page_tables(
        self, cr0: cython.ulonglong, cr3: cython.ulonglong, cr4: cython.ulonglong
    ) -> None:
        """Switch to the address space that these control registers select."""
        self._root = (cr3 & _FRAME_BITS) >> 12
        if not self._hvm:
            self._levels = 4
        elif not cr0 & _CR0_PAGING:
            self._levels = _NO_PAGING
        elif not cr4 & _CR4_PAE:
            self._levels = _OTHER_PAGING
        else:
            self._levels = 5 if cr4 & _CR4_FIVE_LEVELS else 4

    def renew_budget(self) -> None:
        """Allow one more sample's worth of new mappings."""
        self._sample_budget = _MAP_CALLS_PER_SAMPLE

    def page(self, address: cython.ulonglong) -> cython.p_const_uchar:
        """The start of the page that holds `address`, or NULL."""
        frame: cython.longlong = self._translate(address)
        return self._frame(frame) if frame >= 0 else cython.NULL

    def is_top_table(self, address: cython.ulonglong) -> cython.bint:
        """Whether the page at this address is the root of the page tables that are in use."""
        return self._translate(address) == cython.cast(cython.longlong, self._root)

    @property
    def rationed(self) -> bool:
        """Whether mapping a page that the guest has never touched could do it harm."""
        return self._reserve is not None and self._reserve.is_short

    def frames(self, address: int, size: int) -> MutableSequence[int]:
        """The frame of each page of a range, or -1 where there is none. Maps only page tables."""
        first: cython.ulonglong = address >> 12
        count: cython.ulonglong = (address % PAGE_SIZE + size + PAGE_SIZE - 1) >> 12
        index: cython.ulonglong
        if self.is_full():
            self.unmap()
        frames = array("q", bytes(8 * count))
        numbers: cython.longlong[::1] = frames
        for index in range(count):
            if index and (first + index) & self._within:
                numbers[index] = numbers[index - 1] + 1
            else:
                self.renew_budget()
                numbers[index] = self._translate((first + index) << 12)
        return frames

    def read(self, address: int, size: int) -> bytes | None:
        """A copy of any range, or None if part of it is not there. Too slow for a pause."""
        if address < 0 or address + size > 1 << 64:
            return None
        start = address % PAGE_SIZE
        frames = self.frames(address, size)
        if -1 in frames:
            return None
        parts = []
        while frames:
            count = self._affordable(frames)
            region = self._map_frames(frames[:count]) if count else None
            if region is None:
                return None
            parts.append(bytes(region.view))
            region.close()
            del frames[:count]
        return b"".join(parts)[start : start + size]

    def is_full(self) -> cython.bint:
        return self._slot_count + _MAP_CALLS_PER_SAMPLE > _MAX_MAPPINGS

    def unmap(self) -> None:
        """Let go of every frame. A mapping keeps a destroyed domain alive as a zombie."""
        memset(self._slots, 0, cython.sizeof(self._slots))
        self._slot_count = self._batch_count = 0
        while self._mappings:
            self._mappings.pop()[3].close()

    def refresh(self, now: int) -> None:
        """Drops the old mappings. Those in use are made again, so that no pause has to."""
        self._now = now
        self.renew_budget()
        while self._mappings and now - self._mappings[0][0] > _MAPPINGS_LAST:
            _, first, count, region = self._mappings.popleft()
            slot: cython.pointer[Slot] = self._slot(first, count)
            slot.page = cython.NULL
            self._batch_count -= count > 1
            region.close()
            if slot.used and not self.rationed:
                self._map(first, count)

    def _translate(self, address: cython.ulonglong) -> cython.longlong:
        """`_within` becomes the bits of a page's number that count within a large page."""
        self._within = 0
        if self._levels == _NO_PAGING:
            return address >> 12 if address >> 32 == 0 else -1
        if self._levels == _OTHER_PAGING:
            return -1
        shift: cython.int = 12 + 9 * self._levels
        sign: cython.longlong = cython.cast(cython.longlong, address) >> (shift - 1)
        if sign != 0 and sign != -1:
            return -1
        frame: cython.ulonglong = self._root
        while shift > 12:
            shift -= 9
            table = cython.cast(cython.p_const_ulonglong, self._frame(frame))
            if table == cython.NULL:
                return -1
            entry: cython.ulonglong = table[(address >> shift) & 511]
            if not entry & _PRESENT:
                return -1
            frame = (entry & _FRAME_BITS) >> 12
            if entry & _LARGE_PAGE and 12 < shift <= 30:
                self._within = (1 << (shift - 12)) - 1
                return (frame & ~self._within) | ((address >> 12) & self._within)
        return frame

    def _frame(self, frame: cython.ulonglong) -> cython.p_const_uchar:
        page: cython.p_const_uchar = self._mapped(frame)
        if page != cython.NULL:
            return page
        # A PV guest's neighbouring machine frames are seldom its own.
        in_batches = self._hvm and self._batch_count < _MAX_BATCHES and not self.rationed
        if not (in_batches and self._map(frame - frame % _BATCH, _BATCH)):
            self._map(frame, 1)
        return self._mapped(frame)

    def _mapped(self, frame: cython.ulonglong) -> cython.p_const_uchar:
        offset: cython.ulonglong = frame % _BATCH
        slot: cython.pointer[Slot] = self._slot(frame - offset, _BATCH)
        if slot.page == cython.NULL:
            slot, offset = self._slot(frame, 1), 0
        slot.used = True
        return slot.page + (offset << 12)

    def _slot(self, first: cython.ulonglong, count: cython.int) -> cython.pointer[Slot]:
        """The slot of these frames, or the empty one that they would get."""
        index: cython.ulonglong = first * _SPREAD >> _SLOT_SHIFT
        while self._slots[index].count and (
            self._slots[index].first != first or self._slots[index].count != count
        ):
            index = (index + 1) % (2 * _MAX_MAPPINGS)
        return cython.address(self._slots[index])

    def _map(self, first: cython.ulonglong, count: cython.int) -> cython.bint:
        if self._sample_budget <= 0 or self._slot_count == _MAX_MAPPINGS:
            return False
        frames = range(first, first + count)
        self._sample_budget -= 1
        region = self._map_frames(frames) if self._affordable(frames) == count else None
        if region is None:
            return False
        self._mappings.append((self._now, first, count, region))
        slot: cython.pointer[Slot] = self._slot(first, count)
        self._slot_count += not slot.count
        self._batch_count += count > 1
        start = cython.cast(cython.p_const_uchar, cython.cast(cython.size_t, region.address))
        slot[0] = Slot(first=first, count=count, used=False, page=start)
        return True

    def _affordable(self, frames: Sequence[int]) -> int:
        return self._reserve.affordable(frames) if self._reserve else len(frames)

    def _map_frames(self, frames: Sequence[int]) -> SharedRegion | None:
        try:
            region = self._transport.map_frames(self._domain_id, frames)
        except OSError:
            return None
        if self._reserve and self._reserve.is_short:
            self._reserve.account(frames, bytes(region.view))
        return region


def open_memory(xen: Xen, domain: Domain) -> GuestMemory:
    reserve = Reserve(xen, domain.id) if domain.hvm else None
    return GuestMemory(xen.transport, domain.id, domain.hvm, reserve)
