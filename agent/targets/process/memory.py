# cython: language_level=3
# mypy: disable-error-code="attr-defined, has-type"
"""Reads another process's memory. The kernel refuses what is unmapped or belongs to a device."""

import ctypes
import time

import cython
from cython.cimports.agent.targets.process.linux import process_vm_readv
from cython.cimports.agent.targets.process.memory import SLOTS, CodePage, Slot
from cython.cimports.libc.stdlib import free, malloc
from cython.cimports.libc.string import memcpy
from cython.cimports.posix.uio import iovec

from agent.targets.process.spans import Spans
from symbolize.unwind.memory import Memory

_PAGE_BITS = cython.declare(cython.int, 12)
_PAGES_PER_WALK = cython.declare(cython.int, 2048)
_MAX_READ_AHEAD = cython.declare(cython.int, 16)
# A JIT reuses its pages, so an older copy may hold other code than was sampled.
_RECENT_SECONDS = 0.5


class ProcessMemory(Memory):
    """Copies the pages that one walk asks for, and reads ahead once it climbs a deep stack."""

    def __cinit__(self) -> None:
        self._copies = cython.cast(cython.p_uchar, malloc(_PAGES_PER_WALK << _PAGE_BITS))
        if not self._copies:
            raise MemoryError

    def __dealloc__(self) -> None:
        free(self._copies)

    def begin_walk(self, thread: cython.int, spans: Spans, is_still: cython.bint) -> cython.void:
        """Unless the thread `is_still`, only its code is read. `missed` says if more was wanted."""
        self.spans = spans
        self.is_still = is_still
        self.missed = False
        self._thread = thread
        self._walk += 1
        self._used = 0
        self._read_ahead = 1
        self._next_page = 0

    def take_stack_copy(
        self,
        sp: cython.ulonglong,
        copy: cython.p_const_char,
        size: cython.size_t,
        rbp: cython.ulonglong,
    ) -> cython.void:
        """The walk is to use these bytes from `sp` on, which the kernel copied some time ago."""
        skipped: cython.size_t = sp & ((1 << _PAGE_BITS) - 1)
        index: cython.size_t
        # In an epilogue, the CFI still points below rsp for what has been popped. Of that, only
        # rbp matters to a caller's frame, and the register has it by then.
        for index in range((skipped + 7) >> 3):
            cython.cast(cython.p_ulonglong, self._copies)[index] = rbp
        memcpy(self._copies + skipped, copy, size)
        self._keep(sp >> _PAGE_BITS, (skipped + size) >> _PAGE_BITS)

    def page(self, address: cython.ulonglong) -> cython.p_const_uchar:
        number: cython.ulonglong = address >> _PAGE_BITS
        slot: cython.pointer[Slot] = self._slots + number % SLOTS
        if slot.walk != self._walk or slot.number != number:
            if not self.is_still and not self.spans.find(address):
                self.missed = True
                return cython.NULL
            slot[0] = Slot(number=number, walk=self._walk, copy=cython.NULL)
            if self.is_still:
                self._fetch(number)
            elif self._used < _PAGES_PER_WALK:
                self._fetch_code(number)
        return slot.copy

    def _fetch(self, number: cython.ulonglong) -> cython.void:
        self._read_ahead = (
            min(2 * self._read_ahead, _MAX_READ_AHEAD) if number == self._next_page else 1
        )
        size: cython.size_t = min(self._read_ahead, _PAGES_PER_WALK - self._used) << _PAGE_BITS
        into: cython.p_uchar = self._copies + (self._used << _PAGE_BITS)
        copied: cython.ssize_t = copy_from(self._thread, number << _PAGE_BITS, into, size)
        self._keep(number, max(copied, 0) >> _PAGE_BITS)

    def _fetch_code(self, number: cython.ulonglong) -> cython.void:
        """The last samples of a thread are walked after its end, when nothing can be read."""
        size: cython.ssize_t = 1 << _PAGE_BITS
        now: cython.double = time.monotonic()
        page = cython.declare(CodePage)
        # Bytes, since a new container may start a collection, which may let another walk run.
        if copy_from(self._thread, number << _PAGE_BITS, page.content, size) == size:
            page.number, page.read_at = number, now
            packed = cython.cast(cython.p_char, cython.address(page))[: cython.sizeof(page)]
            self.spans.recent_pages[number % SLOTS] = packed
        elif kept := self.spans.recent_pages.get(number % SLOTS):
            memcpy(cython.address(page), cython.cast(cython.p_char, kept), cython.sizeof(page))
            if page.number != number or now - page.read_at > _RECENT_SECONDS:
                return
        else:
            return
        memcpy(self._copies + (self._used << _PAGE_BITS), page.content, size)
        self._keep(number, 1)

    def _keep(self, number: cython.ulonglong, count: cython.int) -> cython.void:
        """The pages from this one on have been copied to the first free room."""
        for _ in range(count):
            copy: cython.p_uchar = self._copies + (self._used << _PAGE_BITS)
            self._slots[number % SLOTS] = Slot(number=number, walk=self._walk, copy=copy)
            number += 1
            self._used += 1
        self._next_page = number


def copy_from(
    thread: cython.int, address: cython.ulonglong, into: cython.p_void, size: cython.size_t
) -> cython.ssize_t:
    """How many bytes came before the first page that cannot be read, or -1 for none."""
    local: iovec = iovec(iov_base=into, iov_len=size)
    remote: iovec = iovec(iov_base=cython.cast(cython.p_void, address), iov_len=size)
    return process_vm_readv(thread, cython.address(local), 1, cython.address(remote), 1, 0)


def read_memory(thread: int, address: int, size: int) -> bytes | None:
    """None unless all of it can be read."""
    content = bytearray(size)
    copied = copy_from(thread, address % 2**64, cython.cast(cython.p_char, content), size)
    return bytes(content) if copied == size else None


def copy_into(thread: int, address: int, room: memoryview) -> int:
    """As `copy_from`, but with 0 for none."""
    into: cython.size_t = ctypes.addressof(ctypes.c_char.from_buffer(room))
    return max(copy_from(thread, address, cython.cast(cython.p_void, into), len(room)), 0)
