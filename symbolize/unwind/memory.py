# cython: language_level=3
"""All that the walker knows of a target's memory."""

import cython


class Memory:
    """An address space, read a 4 KiB page at a time. This base class has nothing mapped."""

    def page(self, address: cython.ulonglong) -> cython.p_const_uchar:
        """The start of the page that holds `address`, or NULL. Valid until the walk ends."""
        return cython.NULL
