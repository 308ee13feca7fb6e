"""Reads a regular file through a descriptor that threads and forked processes share."""

import io
import os
from typing import Any


class _Reader(io.RawIOBase):
    """Keeps its own position, since the descriptor's is common to all who hold it."""

    def __init__(self, descriptor: int, position: int) -> None:
        self._descriptor = descriptor
        self._position = position

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = os.preadv(self._descriptor, [buffer], self._position)
        self._position += count
        return count


def read_at(descriptor: int, offset: int, size: int) -> bytes:
    """Gives fewer bytes only where the file ends. One system call may do so anywhere on 9p or
    FUSE, and never gives more than 2 GiB."""
    return io.BufferedReader(_Reader(descriptor, offset)).read(size)
