# cython: language_level=3
"""The binary search that compiled code shares."""

import cython
from cython.cimports.libc.stdint import uint64_t


def last_up_to(
    words: cython.pointer[cython.const[uint64_t]], count: cython.size_t, limit: uint64_t
) -> cython.size_t:
    """The index of the last word that is at most `limit`, or 0 if there is none."""
    low: cython.size_t = 0
    while count - low > 1:
        middle: cython.size_t = (low + count) >> 1
        if words[middle] <= limit:
            low = middle
        else:
            count = middle
    return low
