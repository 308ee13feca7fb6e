"""Finds each recording in a stream of several that were joined end to end, whole or not."""

import io
from collections import deque
from collections.abc import Iterator
from typing import BinaryIO

from agent.recording.blocks import MAGIC

MAX_SEARCH = 1 << 30

_CHUNK = 16 << 10
_OVERLAP = len(MAGIC) - 1


class JoinedStream:
    """Needs no seeking, so it serves for pipes too."""

    def __init__(self, stream: BinaryIO) -> None:
        self.position = 0
        self._stream = stream
        self._put_back = io.BytesIO()
        # A cut block's head and payload run on into the next recording. So does the payload before
        # them, if all that it lacks is what a recording starts with.
        self._last_reads: deque[bytes] = deque(maxlen=3)
        self._searched = 0

    @property
    def gave_up(self) -> bool:
        """The search is bounded, since a pipe may be endless and a file full of false starts."""
        return self._searched > MAX_SEARCH

    def read(self, size: int, /) -> bytes:
        data = self._put_back.read(size)
        if len(data) < size:
            data += self._stream.read(size - len(data))
        self._last_reads.append(data)
        self.position += len(data)
        return data

    def resume(self, failed_start: int) -> bool:
        """Moves to the next recording after the one that began there. False if there is none."""
        data = b"".join(self._last_reads)
        data = data[max(failed_start + 1 - (self.position - len(data)), 0) :]
        while (found := data.find(MAGIC)) < 0:
            self._searched += len(data)
            if self.gave_up or not (more := self.read(_CHUNK)):
                return False
            data = data[-_OVERLAP:] + more
        self.position -= len(data) - found
        unread = data[found:] + self._put_back.read()
        self._searched += found + len(unread)
        self._put_back = io.BytesIO(unread)
        self._last_reads.clear()
        return not self.gave_up


def starts_in(stream: BinaryIO) -> Iterator[int]:
    """Each offset at which a recording may begin."""
    data, end = b"", 0
    while more := stream.read(16 * _CHUNK):
        data, end, found = data[-_OVERLAP:] + more, end + len(more), -1
        while (found := data.find(MAGIC, found + 1)) >= 0:
            yield end - len(data) + found
