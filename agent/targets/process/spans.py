# cython: language_level=3
# mypy: disable-error-code="attr-defined, has-type"
"""Where a process has code, and how far each stretch of it is shifted in the recording."""

import struct
from collections.abc import Iterable

import cython
from cython.cimports.agent.targets.process.spans import Span

_SPAN = struct.Struct("<QQQ")


class Spans:
    def __init__(self, spans: Iterable[tuple[int, int, int]]) -> None:
        """Each has a start, an end and a shift. None may overlap another."""
        self._packed = b"".join([_SPAN.pack(*span) for span in sorted(spans)])
        content: cython.p_char = self._packed
        self._spans = cython.cast(cython.pointer[Span], content)
        self._count = len(self._packed) // _SPAN.size
        # What `ProcessMemory` last read of this code. It is dropped when the mappings change.
        self.recent_pages = {}  # type: dict[int, bytes]

    def find(self, address: cython.ulonglong) -> cython.pointer[cython.const[Span]]:
        low: cython.int = 0
        high: cython.int = self._count
        while low < high:
            middle: cython.int = (low + high) >> 1
            if address < self._spans[middle].start:
                high = middle
            elif address >= self._spans[middle].end:
                low = middle + 1
            else:
                return self._spans + middle
        return cython.NULL
