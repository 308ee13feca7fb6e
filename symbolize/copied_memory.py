# cython: language_level=3, boundscheck=False, wraparound=False
# mypy: disable-error-code="attr-defined, has-type"
"""A copy of part of an address space, which stays out of swap space and core dumps."""

import ctypes
import mmap
from collections.abc import Callable

import cython
from cython.cimports.libc.string import memcpy
from cython.cimports.symbolize.copied_memory import Slot, State

from symbolize.errors import CopyTooLargeError
from symbolize.unwind.memory import Memory

_PAGE_SIZE = 4096
_MAP_NORESERVE = 0x4000
_MLOCK_ONFAULT = 1
_ABSENT = cython.declare(cython.uint, 0xFFFF_FFFF)
_GOLDEN_RATIO = cython.declare(cython.ulonglong, 0x9E37_79B9_7F4A_7C15)

_libc = ctypes.CDLL(None)


class CopiedMemory(Memory):
    """Holds up to `capacity` bytes. What a forked child puts in, its parent sees too.

    A page that is not here yet comes from `fetch(address, size)`, which gives whole pages or None.
    That is first asked for the aligned run of `read_ahead` pages around it.
    """

    def __init__(
        self,
        fetch: Callable[[int, int], bytes | None] | None,
        capacity: int,
        read_ahead: int = 1,
    ) -> None:
        self._fetch = fetch
        self._failure = None  # type: BaseException | None
        self._read_ahead = read_ahead
        pages = max(-(-capacity // _PAGE_SIZE), 1)
        slots = max(1 << (3 * pages).bit_length(), _PAGE_SIZE)
        self._capacity, self._absent_left, self._mask = pages, pages, slots - 1
        table_size = slots * cython.sizeof(Slot)
        size = pages * _PAGE_SIZE + table_size + _PAGE_SIZE
        self._mapping = mmap.mmap(-1, size, flags=mmap.MAP_SHARED | _MAP_NORESERVE)
        self._mapping.madvise(mmap.MADV_DONTDUMP)
        self._view = memoryview(self._mapping)
        start: cython.size_t = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
        # Only root may lock this much. What anyone else can read may be swapped out as it is.
        _libc.mlock2(ctypes.c_void_p(start), ctypes.c_size_t(size), _MLOCK_ONFAULT)
        self._pages = cython.cast(cython.p_uchar, start)
        self._slots = cython.cast(cython.pointer[Slot], self._pages + (self._capacity << 12))
        self._state = cython.cast(cython.pointer[State], self._slots + self._mask + 1)
        self._state.generation = 1

    def page(self, address: cython.ulonglong) -> cython.p_const_uchar:
        """The pointer is valid for as long as this object lives."""
        slot: cython.pointer[Slot] = self._slot(address >> 12)
        if slot.generation != self._state.generation:
            if self._fetch is None or self._failure is not None:
                return cython.NULL
            self._miss(address >> 12)
            slot = self._slot(address >> 12)
        if slot.generation != self._state.generation or slot.index == _ABSENT:
            return cython.NULL
        return self._pages + (cython.cast(cython.size_t, slot.index) << 12)

    def read(self, address: int, size: int) -> bytes | None:
        """None unless all of it is there."""
        if address < 0 or not 0 <= size <= self._capacity << 12 or address + size > 1 << 64:
            return None
        parts = []
        while size:
            inside: cython.size_t = address & 4095
            count: cython.size_t = min(size, 4096 - inside)
            page: cython.p_const_uchar = self.page(address)
            if page == cython.NULL:
                self.check()
                return None
            parts.append(page[inside : inside + count])
            address, size = address + count, size - count
        return b"".join(parts)

    def word(self, address: int) -> int | None:
        if address & 7 or not 0 <= address < 1 << 64:
            content = self.read(address, 8)
            return None if content is None else int.from_bytes(content, "little")
        at: cython.ulonglong = address
        page: cython.p_const_uchar = self.page(at)
        if page == cython.NULL:
            self.check()
            return None
        word: cython.ulonglong = 0
        memcpy(cython.address(word), page + (at & 4095), 8)
        return word

    def check(self) -> None:
        """Raises what kept a page from being fetched, which `page` itself cannot."""
        if self._failure is not None:
            raise self._failure

    def reserve(self, address: int, size: int) -> memoryview:
        """Room for these whole pages. They are absent until they are filled and `commit`ted."""
        first: cython.ulonglong = address >> 12
        count: cython.ulonglong = size >> 12
        index: cython.ulonglong = self._state.used_pages
        offset: cython.ulonglong
        if count > self._capacity - index:
            raise CopyTooLargeError(self._capacity << 12)
        self._state.used_pages += count
        for offset in range(count):
            self._claim(first + offset)[0] = Slot(first + offset + 1, index + offset, 0)
            # Linux finds the memory now, and not in the middle of a pause.
            self._pages[(index + offset) << 12] = 0
        return self._view[index << 12 : (index + count) << 12]

    def commit(self, address: int, size: int, room: memoryview) -> None:
        """The first `size` bytes of what `reserve` returned for this address are filled."""
        first: cython.ulonglong = address >> 12
        start: cython.size_t = ctypes.addressof(ctypes.c_char.from_buffer(room))
        index: cython.uint = (start - cython.cast(cython.size_t, self._pages)) >> 12
        offset: cython.ulonglong
        for offset in range(size >> 12):
            slot = Slot(first + offset + 1, index + offset, self._state.generation)
            self._claim(first + offset)[0] = slot

    def forget(self) -> None:
        """All pages are out of date. Room that was reserved may be filled again."""
        self._state.generation += 1

    def start_afresh(self, fetch: Callable[[int, int], bytes | None]) -> None:
        """For a forked child, which takes over all the room."""
        self.forget()
        self._state.used_pages = 0
        self._fetch = fetch

    def seal(self, fetch: Callable[[int, int], bytes | None] | None) -> None:
        """For the parent, once the child is done. Its pages are locked when we touch them."""
        self._fetch = fetch
        size = ctypes.c_size_t(self._state.used_pages << 12)
        _libc.mlock(ctypes.c_void_p(cython.cast(cython.size_t, self._pages)), size)

    def _slot(self, number: cython.ulonglong) -> cython.pointer[Slot]:
        """The page's slot, or the empty one that it would get. Neighbours stay neighbours."""
        index: cython.ulonglong = number & self._mask
        while self._slots[index].key != number + 1 and self._slots[index].key:
            index = (index + ((number >> 9) * _GOLDEN_RATIO >> 32 | 513)) & self._mask
        return self._slots + index

    def _claim(self, number: cython.ulonglong) -> cython.pointer[Slot]:
        slot: cython.pointer[Slot] = self._slot(number)
        if not slot.key:
            if 4 * self._state.used_slots >= 3 * self._mask:
                raise CopyTooLargeError(self._capacity << 12)
            self._state.used_slots += 1
            slot.key = number + 1
        return slot

    def _miss(self, number: cython.ulonglong) -> cython.void:
        try:
            first: cython.ulonglong = number - number % self._read_ahead
            if self._read_ahead > 1 and self._copy_in(first, self._read_ahead):
                return
            if not self._copy_in(number, 1) and self._absent_left:
                self._absent_left -= 1
                self._claim(number)[0] = Slot(number + 1, _ABSENT, self._state.generation)
        except BaseException as error:
            self._failure = error

    def _copy_in(self, first: int, count: int) -> bool:
        address, size = first * _PAGE_SIZE, count * _PAGE_SIZE
        content = self._fetch(address, size) if self._fetch else None
        if content is None:
            return False
        room = self.reserve(address, size)
        room[:] = content
        self.commit(address, size, room)
        return True
