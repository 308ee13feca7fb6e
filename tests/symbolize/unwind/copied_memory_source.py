# cython: language_level=3
# distutils: define_macros=Py_LIMITED_API=0x030B0000
"""The walker reads memory through a C method, so copied_memory.py has this compiled."""

import cython
from cython.cimports.symbolize.unwind.memory import Memory

PAGE_SIZE = 4096


@cython.cclass
class CopiedMemory(Memory):
    """Asks `read` once for each page, by its address, and keeps the answers in `pages`."""

    read: object
    pages = cython.declare(dict, visibility="readonly")

    def __init__(self, read):
        self.read = read
        self.pages = {}

    @cython.cfunc
    @cython.exceptval(check=False)
    def page(self, address: cython.ulonglong) -> cython.p_const_uchar:
        start = address >> 12 << 12
        if start not in self.pages:
            self.pages[start] = self.read(start)
        content = self.pages[start]
        if content is None or len(content) != PAGE_SIZE:
            return cython.NULL
        return cython.cast(cython.p_const_uchar, content)
