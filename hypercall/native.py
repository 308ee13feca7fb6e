# cython: language_level=3
"""The transport to the Xen that this machine runs on."""

import ctypes
import mmap
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import cython
from cython.cimports.libc.errno import errno

from hypercall.layouts import PAGE_SIZE
from hypercall.libraries import Libraries, last_error
from hypercall.transport import SharedRegion, Transport

if TYPE_CHECKING:
    from cython.cimports.hypercall.native import Xencall2

_LIBXL_STATE = Path("/var/lib/xen")


class NativeTransport(Transport):
    def __init__(self) -> None:
        self._libraries = Libraries()
        self._handle = cython.cast(cython.p_void, cython.cast(cython.size_t, self._libraries.call))
        # Called through a bare pointer, since ctypes would lengthen the pause.
        address: cython.size_t = ctypes.cast(self._libraries.xencall2, ctypes.c_void_p).value
        self._xencall2 = cython.cast(Xencall2, address)

    def hypercall(
        self, op: cython.uint, first: cython.ulonglong, second: cython.ulonglong
    ) -> cython.long:
        result: cython.int = self._xencall2(self._handle, op, first, second)
        return -errno if result == -1 else result

    def allocate(self, size: int) -> SharedRegion:
        libraries, pages = self._libraries, -(-size // PAGE_SIZE)
        address = libraries.xencall_alloc_buffer_pages(libraries.call, pages)
        free = partial(libraries.xencall_free_buffer_pages, libraries.call, address, pages)
        return SharedRegion(address, _view(address, size), free)

    def map_frames(
        self, domain_id: int, frames: Sequence[int], writable: bool = False
    ) -> SharedRegion:
        libraries, count = self._libraries, len(frames)
        protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        numbers = (ctypes.c_uint64 * count)(*frames)
        # Touching a hole would be SIGBUS. With no array for errors, a hole fails the whole call.
        address = libraries.xenforeignmemory_map(
            libraries.memory, domain_id, protection, count, numbers, None
        )
        view = _view(address, count * PAGE_SIZE)
        unmap = partial(libraries.xenforeignmemory_unmap, libraries.memory, address, count)
        return SharedRegion(address, view if writable else view.toreadonly(), unmap)

    def read_store(self, path: str) -> bytes | None:
        length = ctypes.c_uint()
        value = self._libraries.xs_read(self._libraries.store, 0, path.encode(), length)
        if not value:
            return None
        data = ctypes.string_at(value, length.value)
        self._libraries.free(value)
        return data

    def watch_store(self, path: str) -> None:
        if not self._libraries.xs_watch(self._libraries.store, path.encode(), path.encode()):
            raise last_error()

    def store_events(self) -> list[str]:
        fired = []
        while event := self._libraries.xs_check_watch(self._libraries.store):
            # The token, which is the watched path. The event's own path may lie below it.
            fired.append(event[1].decode())
            self._libraries.free(event)
        return fired

    def domain_config(self, domain_id: int, uuid: str) -> bytes | None:
        try:
            return (_LIBXL_STATE / f"userdata-d.{domain_id}.{uuid}.libxl-json").read_bytes()
        except FileNotFoundError:
            return None

    def close(self) -> None:
        self._libraries.close()


def _view(address: int | None, size: int) -> memoryview:
    if not address:
        raise last_error()
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")
