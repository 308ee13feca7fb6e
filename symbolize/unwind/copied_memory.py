# cython: language_level=3
"""Memory for a caller written in plain Python, such as one that replays a stored stack."""

from collections.abc import Callable

import cython

from symbolize.unwind.memory import Memory

PAGE_SIZE = 4096


class CopiedMemory(Memory):
    """Asks `read` once for each page, by its address, and keeps the answers in `pages`."""

    def __init__(self, read: Callable[[int], bytes | None]) -> None:
        self.read = read
        self.pages = {}  # type: dict[int, bytes | None]

    def page(self, address: cython.ulonglong) -> cython.p_const_uchar:
        start = address >> 12 << 12
        if start not in self.pages:
            self.pages[start] = self.read(start)
        content = self.pages[start]
        if content is None or len(content) != PAGE_SIZE:
            return cython.NULL
        return cython.cast(cython.p_const_uchar, content)
