"""glibc's malloc, from 2.27 on. It keeps no count of its holes, so they pass for memory in use."""

import re
import struct
from itertools import islice
from typing import NamedTuple

from symbolize.allocators.statics import blocks, empty_bins
from symbolize.image import Image
from symbolize.words import PAGE_SIZE, WORD, ReadMemory, Words

# Offsets in an arena from the links of its last bin, which no size maps to and so is always empty.
_TOP, _NEXT, _SYSTEM_MEMORY, _MOST_SYSTEM_MEMORY = -2032, 32, 56, 64
_LAST_BIN = 2128
_CHUNK_FLAGS = 7
_MAX_ARENAS = 256
_MAX_CANDIDATES = 1024
# In `struct malloc_par`: the default limit on mappings, their greatest number so far, and a flag.
_PARAMETERS = re.compile(rb"\0\0\x01\0...\0[\0\x01]\0\0\0", re.S)
_MAPPED_MEMORY = struct.Struct("<QQ")
_ARENA_TEST = 8


class Glibc(NamedTuple):
    main_arena: int
    """The address of its last bin's links."""
    mapped_memory: int
    """The address of the count of bytes in blocks that have mappings of their own."""

    @property
    def limit(self) -> None:
        """Only the kernel knows one."""

    def usage(self, read: ReadMemory) -> tuple[int, int] | None:
        """The bytes in use, without and with the holes."""
        words = Words(read)
        total = words.at(self.mapped_memory)
        for arena in words.chain(self.main_arena - _LAST_BIN, _LAST_BIN + _NEXT, _MAX_ARENAS):
            top = words.at(words.at(arena + _LAST_BIN + _TOP) + WORD) & ~_CHUNK_FLAGS
            total += max(words.at(arena + _LAST_BIN + _SYSTEM_MEMORY) - top, 0)
        return (total, total) if total else None


def find_glibc(image: Image, read: ReadMemory, bias: int = 0) -> Glibc | None:
    """`image` is the C library, or a program that has it linked in."""
    words, arenas, counts = Words(read), [], []
    for address, block in blocks(image, read, bias):
        bins = islice(empty_bins(address, block), _MAX_CANDIDATES)
        arenas += [links for links in bins if _is_last_bin(words, links)]
        ends = (
            address + found.end() for found in islice(_PARAMETERS.finditer(block), _MAX_CANDIDATES)
        )
        aligned = (end + -end % WORD for end in ends)
        counts += [at for at in aligned if _is_mapped_memory(words, at)]
    return Glibc(arenas[0], counts[0]) if len(arenas) == len(counts) == 1 else None


def _is_last_bin(words: Words, links: int) -> bool:
    """The arenas form a ring."""
    size, most = words.at(links + _SYSTEM_MEMORY), words.at(links + _MOST_SYSTEM_MEMORY)
    if not 0 < size <= most < 1 << 47:
        return False
    *_, last = words.chain(links - _LAST_BIN, _LAST_BIN + _NEXT, _MAX_ARENAS)
    return words.at(last + _LAST_BIN + _NEXT) == links - _LAST_BIN


def _is_mapped_memory(words: Words, address: int) -> bool:
    now, most = _MAPPED_MEMORY.unpack(words.data(address, _MAPPED_MEMORY.size))
    sound = now % PAGE_SIZE == most % PAGE_SIZE == 0 and now <= most
    return sound and _ARENA_TEST in words.many(address - 7 * WORD, 5)
