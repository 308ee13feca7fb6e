"""The page's columns of numbers, which are too many for JSON. numbers.js reads them."""

import base64
import zlib

from agent.recording import columns
from agent.recording.tree import Column


class Numbers:
    """The facts give each column's offset, so the page decodes only what it needs."""

    def __init__(self) -> None:
        self._packed = bytearray()

    def add(self, column: Column) -> int:
        offset = len(self._packed)
        self._packed += columns.pack([column])
        return offset

    def add_steps(self, column: Column) -> int:
        """For a column whose neighbours are mostly close."""
        return self.add(columns.to_steps(column))

    def encoded(self) -> str:
        return base64.b64encode(zlib.compress(self._packed, 1)).decode()
