# cython: language_level=3
# mypy: disable-error-code="attr-defined, has-type"
"""Tells cheaply whether a stack lies in code that we know, and that is still what it was.

Nothing announces a dlopen, a dlclose or an exec to us, and a new library often gets the address of
an old one. So each image's signature is compared with memory at each sample.
"""

import struct
from collections.abc import Iterable

import cython
from cython.cimports.agent.targets.process.memory import copy_from
from cython.cimports.agent.targets.process.signatures import SIGNATURE_SIZE, Entry
from cython.cimports.libc.string import memcmp

from symbolize.address_space import LoadedModule

_ENTRY = struct.Struct(f"<QQQ{SIGNATURE_SIZE}s")
_COMPARED_SLOTS = cython.declare(cython.int, 8)


class SignatureTable:
    def __init__(self, modules: Iterable[LoadedModule] = ()) -> None:
        self._packed = b"".join([_ENTRY.pack(*entry) for entry in sorted(map(_entry, modules))])
        content: cython.p_char = self._packed
        self._entries = cython.cast(cython.pointer[Entry], content)
        self._count = len(self._packed) // _ENTRY.size

    def matches(
        self,
        thread: cython.int,
        frames: cython.pointer[cython.const[cython.ulonglong]],
        depth: cython.int,
    ) -> cython.bint:
        """Whether every frame lies in a module, and each of those modules is still there."""
        found = cython.declare(cython.uchar[SIGNATURE_SIZE])
        compared = cython.declare(cython.ulonglong[8], [0] * 8)
        entry: cython.pointer[cython.const[Entry]] = cython.NULL
        index: cython.int
        for index in range(depth):
            if entry and entry.start <= frames[index] < entry.end:
                continue
            entry = self._find(frames[index])
            if not entry:
                return False
            slot: cython.size_t = (
                cython.cast(cython.size_t, entry - self._entries) % _COMPARED_SLOTS
            )
            if entry.signature_address and compared[slot] != entry.signature_address:
                compared[slot] = entry.signature_address
                if (
                    copy_from(thread, entry.signature_address, found, SIGNATURE_SIZE)
                    != SIGNATURE_SIZE
                ):
                    return False
                if memcmp(found, entry.signature, SIGNATURE_SIZE):
                    return False
        return True

    def _find(self, address: cython.ulonglong) -> cython.pointer[cython.const[Entry]]:
        low: cython.int = 0
        high: cython.int = self._count
        while low < high:
            middle: cython.int = (low + high) >> 1
            if address < self._entries[middle].start:
                high = middle
            elif address >= self._entries[middle].end:
                low = middle + 1
            else:
                return self._entries + middle
        return cython.NULL


def _entry(module: LoadedModule) -> tuple[int, int, int, bytes]:
    """A signature's address is 0 where there is none to compare."""
    start, end, image, bias = module
    if image is None or len(image.signature) != SIGNATURE_SIZE:
        return start, end, 0, b""
    return start, end, image.signature_address + bias, image.signature
