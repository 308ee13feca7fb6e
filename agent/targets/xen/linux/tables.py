"""Passes the unwind tables of a guest's files from the parent, which builds them, to a sampler."""

import os
import pickle
import struct
import weakref

from agent.base import syscalls
from symbolize.files import read_at
from symbolize.unwind.table import UnwindTable

_LENGTH = struct.Struct("<Q")


class TableFeed:
    """It only grows, so a sampler that replaces another finds them all. Neither side waits."""

    def __init__(self) -> None:
        self.descriptor = syscalls.memfd_create("unwind tables")
        weakref.finalize(self, os.close, self.descriptor)
        self.tables: list[tuple[UnwindTable, int]] = []
        """Those that this process has received, each with its bias."""
        self._position = 0

    def send(self, table: UnwindTable, bias: int) -> None:
        content = pickle.dumps((table, bias))
        with open(self.descriptor, "ab", closefd=False) as stream:
            stream.write(_LENGTH.pack(len(content)) + content)

    def receive(self) -> bool:
        """Whether there were any new ones."""
        count, end = len(self.tables), os.fstat(self.descriptor).st_size
        while (start := self._position + _LENGTH.size) <= end:
            [size] = _LENGTH.unpack(read_at(self.descriptor, self._position, _LENGTH.size))
            if start + size > end:
                break
            self.tables.append(pickle.loads(read_at(self.descriptor, start, size)))
            self._position = start + size
        return len(self.tables) > count
