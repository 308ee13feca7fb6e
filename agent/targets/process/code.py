"""What the sampler needs to know of one image, and how it tells its parent where images lie."""

import os
import pickle
import socket
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from agent.targets.process.landmarks import MARK_BYTES
from agent.targets.process.maps import Mapping
from symbolize.image import Image
from symbolize.unwind.table import UnwindTable, build_table

_PAGE = 4096
# Both keep a message within what a Unix socket takes at once, with paths of any length.
_ITEMS_A_MESSAGE = 16
_LARGEST_MESSAGE = 1 << 17


class FileId(NamedTuple):
    path: str
    inode: int = 0
    modified: int = 0
    copied_from: int = 0
    """For an image that had to be recovered from memory, the address where it lay."""


class Placement(NamedTuple):
    """Executable memory. Without a file, it holds generated code or something unknown."""

    start: int
    end: int
    path: str
    file: FileId | None = None
    bias: int = 0


class Code(NamedTuple):
    """Addresses are link-time addresses."""

    table: UnwindTable
    segments: tuple[tuple[int, int, int], ...]
    """The file offset, size and address of each executable one."""
    mark_address: int
    mark: bytes

    @classmethod
    def of(cls, image: Image) -> "Code":
        segments = [(s.file_offset, s.file_size, s.address) for s in image.segments if s.executable]
        address = _mark_address(image)
        return cls(build_table(image), tuple(segments), address, image.read(address, MARK_BYTES))

    def bias_in(self, mapping: Mapping) -> int | None:
        for offset, size, address in self.segments:
            if offset - (mapping.end - mapping.start) < mapping.offset < offset + size:
                return mapping.start - mapping.offset + offset - address
        return None


def _mark_address(image: Image) -> int:
    """The build id is the best mark. Failing that, any change is likely to move the later code."""
    first = image.segments[0].address
    offset = image.read(first, _PAGE).find(image.build_id) if image.build_id else -1
    if offset >= 0:
        return first + offset
    start, end = max(image.text_ranges, key=lambda span: span[1] - span[0])
    return max(end - MARK_BYTES, start)


class News(NamedTuple):
    time: int
    """Samples from this time on see the placements."""
    placements: Sequence[Placement]
    files: dict[FileId, int]
    """Descriptors of the files that the parent may not have. The receiver closes them."""


class Wire:
    """Carries news from the sampler to its parent, ahead of the samples that it concerns."""

    def __init__(self) -> None:
        self._receiver, self.sender = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._receiver.setblocking(False)
        self._kept: deque[News] = deque()

    def keep(self, news: News) -> None:
        """For the parent's own news, with which it could fill the socket and wait for itself."""
        self._kept.append(news)

    def send(self, news: News) -> None:
        """Sends all files ahead of the placements, and closes them."""
        for files in _chunks(list(news.files)):
            message = pickle.dumps((news.time, [], files))
            socket.send_fds(self.sender, [message], [news.files[file] for file in files])
        for placements in _chunks(news.placements):
            self.sender.send(pickle.dumps((news.time, placements, [])))
        close_files(news)

    def receive(self) -> Iterator[News]:
        """All that has arrived."""
        while True:
            while self._kept:
                yield self._kept.popleft()
            try:
                message, descriptors, _, _ = socket.recv_fds(
                    self._receiver, _LARGEST_MESSAGE, _ITEMS_A_MESSAGE
                )
            except BlockingIOError:
                return
            time, placements, files = pickle.loads(message)
            yield News(time, placements, dict(zip(files, descriptors, strict=False)))

    def close(self) -> None:
        while self._kept:
            close_files(self._kept.popleft())
        self._receiver.close()
        self.sender.close()


def close_files(news: News) -> None:
    for descriptor in news.files.values():
        os.close(descriptor)


def _chunks(items: Sequence[Any]) -> list[Sequence[Any]]:
    starts = range(0, len(items), _ITEMS_A_MESSAGE)
    return [items[start : start + _ITEMS_A_MESSAGE] for start in starts]
