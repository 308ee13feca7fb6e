"""The host's memory: lazily backed pages that can be mapped a second time, in any order."""

import ctypes
import mmap
import os
from collections.abc import Callable, Sequence

from hypercall.layouts import PAGE_SIZE
from hypercall.transport import SharedRegion

_MAP_NORESERVE = 0x4000
_MREMAP_TO_ADDRESS = 3  # MREMAP_MAYMOVE | MREMAP_FIXED

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mremap.argtypes = [ctypes.c_size_t] * 3 + [ctypes.c_int, ctypes.c_size_t]
_libc.mremap.restype = ctypes.c_size_t
_libc.mprotect.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]


class Pages:
    """Consecutive frames, numbered from `first_frame`. A page costs nothing until it is touched."""

    def __init__(self, count: int, first_frame: int = 0) -> None:
        self.frames = range(first_frame, first_frame + count)
        flags = mmap.MAP_SHARED | _MAP_NORESERVE
        self.data = mmap.mmap(-1, count * PAGE_SIZE, flags=flags)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.data))
        self.mappings = 0
        """How many regions from `map_pages` still show some of these pages."""

    def offset(self, frame: int) -> int:
        return (frame - self.frames.start) * PAGE_SIZE


class SharedHeap:
    """Xen's own pages that dom0 may map, if it names the right owner."""

    def __init__(self) -> None:
        self._owners: dict[Pages, int] = {}
        self._next_frame = 0x100000

    def allocate(self, count: int, owner: int) -> Pages:
        pages = Pages(count, self._next_frame)
        self._next_frame += count
        self._owners[pages] = owner
        return pages

    def free(self, pages: Pages) -> None:
        assert not pages.mappings, "a real Xen would crash on freeing a page that is mapped"
        del self._owners[pages]

    def find(self, owner: int, frame: int) -> Pages | None:
        found = (p for p, known in self._owners.items() if known == owner and frame in p.frames)
        return next(found, None)


def allocate_buffer(size: int) -> SharedRegion:
    pages = Pages(-(-size // PAGE_SIZE))
    view = memoryview(pages.data)[:size]
    return SharedRegion(pages.address, view, view.release)


def map_pages(
    sources: Sequence[tuple[Pages, int]], writable: bool, on_close: Callable[[], None]
) -> SharedRegion:
    """Show these frames side by side. As on a real host, a read-only region faults on a write."""
    mapping = Pages(len(sources))
    for index, (pages, frame) in enumerate(sources):
        # With an old size of zero, mremap makes a second mapping of a shared page.
        source, target = (
            pages.address + pages.offset(frame),
            mapping.address + mapping.offset(index),
        )
        if _libc.mremap(source, 0, PAGE_SIZE, _MREMAP_TO_ADDRESS, target) != target:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    view = memoryview(mapping.data)
    if not writable:
        _libc.mprotect(mapping.address, len(view), mmap.PROT_READ)
        view = view.toreadonly()
    owners = {pages for pages, _ in sources}
    for pages in owners:
        pages.mappings += 1

    def close() -> None:
        view.release()
        while owners:
            owners.pop().mappings -= 1
        on_close()

    return SharedRegion(mapping.address, view, close)
