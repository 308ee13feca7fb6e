# cython: language_level=3
# mypy: disable-error-code="attr-defined, has-type"
"""Tells cheaply whether a stack lies in code that we know, and that is still what it was.

Nothing announces a dlopen, a dlclose or an exec to us, and a new library often gets the address of
an old one. So each image has a mark, a few bytes that identify it, to be compared at each sample.
"""

import struct
from collections.abc import Iterable

import cython
from cython.cimports.agent.targets.process.landmarks import MARK_SIZE, Stretch
from cython.cimports.agent.targets.process.memory import copy_from
from cython.cimports.libc.string import memcmp

MARK_BYTES = MARK_SIZE

_STRETCH = struct.Struct(f"<QQQ{MARK_SIZE}s")
_REMEMBERED = cython.declare(cython.int, 8)


class Landmarks:
    """Each stretch is a start, an end, its mark's address (0 for none) and its mark."""

    def __init__(self, stretches: Iterable[tuple[int, int, int, bytes]] = ()) -> None:
        self._packed = b"".join([_STRETCH.pack(*stretch) for stretch in sorted(stretches)])
        content: cython.p_char = self._packed
        self._stretches = cython.cast(cython.pointer[Stretch], content)
        self._count = len(self._packed) // _STRETCH.size

    def vouch_for(
        self,
        thread: cython.int,
        frames: cython.pointer[cython.const[cython.ulonglong]],
        depth: cython.int,
    ) -> cython.bint:
        found = cython.declare(cython.uchar[MARK_SIZE])
        compared = cython.declare(cython.ulonglong[8], [0] * 8)
        stretch: cython.pointer[cython.const[Stretch]] = cython.NULL
        index: cython.int
        for index in range(depth):
            if stretch and stretch.start <= frames[index] < stretch.end:
                continue
            stretch = self._find(frames[index])
            if not stretch:
                return False
            slot: cython.size_t = (
                cython.cast(cython.size_t, stretch - self._stretches) % _REMEMBERED
            )
            if stretch.mark_address and compared[slot] != stretch.mark_address:
                compared[slot] = stretch.mark_address
                if copy_from(thread, stretch.mark_address, found, MARK_SIZE) != MARK_SIZE:
                    return False
                if memcmp(found, stretch.mark, MARK_SIZE):
                    return False
        return True

    def _find(self, address: cython.ulonglong) -> cython.pointer[cython.const[Stretch]]:
        low: cython.int = 0
        high: cython.int = self._count
        while low < high:
            middle: cython.int = (low + high) >> 1
            if address < self._stretches[middle].start:
                high = middle
            elif address >= self._stretches[middle].end:
                low = middle + 1
            else:
                return self._stretches + middle
        return cython.NULL
