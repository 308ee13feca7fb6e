"""Long columns of numbers that take memory only where they are written."""

import mmap
import struct
from typing import Literal

_MAP_NORESERVE = 0x4000


def zeros(code: Literal["B", "I", "Q"], count: int) -> memoryview:
    size = max(count, 1) * struct.calcsize(code)
    return memoryview(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)).cast(code)
