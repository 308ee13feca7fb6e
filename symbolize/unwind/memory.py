# cython: language_level=3
"""All that the walker knows of a target's memory."""

import cython
from cython.cimports.libc.string import memcpy, memset


class Memory:
    """An address space, read a 4 KiB page at a time. This base class has nothing mapped."""

    def page(self, address: cython.ulonglong) -> cython.p_const_uchar:
        """The start of the page that holds `address`, or NULL. Valid until the walk ends."""
        return cython.NULL


def copy_out(
    memory: Memory, address: cython.ulonglong, into: cython.p_void, size: cython.size_t
) -> cython.bint:
    """Copies up to a page's worth, with zeros for what is not mapped. False if the start is not."""
    memset(into, 0, size)
    page: cython.p_const_uchar = memory.page(address)
    if not page:
        return False
    count: cython.size_t = min(size, 4096 - (address & 4095))
    memcpy(into, page + (address & 4095), count)
    if count < size:
        page = memory.page(address + count)
        if page:
            memcpy(cython.cast(cython.p_uchar, into) + count, page, size - count)
    return True


def peek(memory: Memory, address: cython.ulonglong) -> cython.ulonglong:
    """The word at an address, or 0 if that is not aligned or not mapped."""
    if address & 7:
        return 0
    word: cython.ulonglong = 0
    page: cython.p_const_uchar = memory.page(address)
    if page:
        memcpy(cython.address(word), page + (address & 4095), 8)
    return word
