"""Long columns of numbers that take memory only where they are written."""

import mmap
import struct
from contextlib import suppress
from typing import Literal

_MAP_NORESERVE = 0x4000


def zeros(code: Literal["B", "I", "Q"], count: int) -> memoryview:
    size = max(count, 1) * struct.calcsize(code)
    mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
    # Columns are read at random places. A PV dom0 has no huge pages.
    with suppress(OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(mapping).cast(code)
