"""Reads a target's memory from Python, where C structures are runs of 8-byte words."""

import struct
from collections.abc import Callable, Iterator

ReadMemory = Callable[[int, int], bytes | None]

PAGE_SIZE = 4096
WORD = 8
_LAST_ADDRESS = 2**64 - 1


class Words:
    """Memory that is absent reads as zeros, as it would for the program if it is only untouched."""

    def __init__(self, read: ReadMemory) -> None:
        self._read = read

    def at(self, address: int) -> int:
        return int.from_bytes(self.data(address, WORD), "little")

    def many(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}Q", self.data(address, count * WORD))

    def data(self, address: int, size: int) -> bytes:
        if not PAGE_SIZE <= address < _LAST_ADDRESS - size:
            return bytes(size)
        return self._read(address, size) or b"".join(self._pieces(address, address + size))

    def _pieces(self, start: int, end: int) -> Iterator[bytes]:
        while start < end:
            size = min(end - start, PAGE_SIZE - start % PAGE_SIZE)
            yield self._read(start, size) or bytes(size)
            start += size

    def chain(self, first: int, link: int, limit: int) -> Iterator[int]:
        """The cells of a list that has its links at the offset `link`. A cycle ends it."""
        seen: set[int] = set()
        while first and not first % WORD and first not in seen and len(seen) < limit:
            seen.add(first)
            yield first
            first = self.at(first + link)
