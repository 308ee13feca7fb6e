"""Tells the sampler's parent where a process's code lies, and hands it the open files."""

import os
import pickle
import socket
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

# Both keep a message within what a Unix socket takes at once, with paths of any length.
_ITEMS_PER_MESSAGE = 16
_MAX_MESSAGE_SIZE = 1 << 17


class FileId(NamedTuple):
    path: str
    inode: int = 0
    modified: int = 0
    copied_from: int = 0
    """For an image that had to be recovered from memory, the address where it lay."""


class ResolvedMapping(NamedTuple):
    """Executable memory. Without a file, it holds generated code or something unknown."""

    start: int
    end: int
    path: str
    file: FileId | None = None
    bias: int = 0


class MappingUpdate(NamedTuple):
    time: int
    """Samples from this time on see the mappings."""
    mappings: Sequence[ResolvedMapping]
    files: dict[FileId, int]
    """Descriptors of the files that the parent may not have. The receiver closes them."""


class UpdateChannel:
    """Carries updates from the sampler to its parent, ahead of the samples that they concern."""

    def __init__(self) -> None:
        self._receiver, self.sender = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._receiver.setblocking(False)
        self._local: deque[MappingUpdate] = deque()

    def send_locally(self, update: MappingUpdate) -> None:
        """For the parent's own updates: with those it could fill the socket and deadlock."""
        self._local.append(update)

    def send(self, update: MappingUpdate) -> None:
        """Sends all files ahead of the mappings, and closes them."""
        for files in _chunks(list(update.files)):
            message = pickle.dumps((update.time, [], files))
            socket.send_fds(self.sender, [message], [update.files[file] for file in files])
        for mappings in _chunks(update.mappings):
            self.sender.send(pickle.dumps((update.time, mappings, [])))
        close_files(update)

    def receive(self) -> Iterator[MappingUpdate]:
        """All that has arrived."""
        while True:
            while self._local:
                yield self._local.popleft()
            try:
                message, descriptors, _, _ = socket.recv_fds(
                    self._receiver, _MAX_MESSAGE_SIZE, _ITEMS_PER_MESSAGE
                )
            except BlockingIOError:
                return
            time, mappings, files = pickle.loads(message)
            yield MappingUpdate(time, mappings, dict(zip(files, descriptors, strict=False)))

    def close(self) -> None:
        while self._local:
            close_files(self._local.popleft())
        self._receiver.close()
        self.sender.close()


def close_files(update: MappingUpdate) -> None:
    for descriptor in update.files.values():
        os.close(descriptor)


def _chunks(items: Sequence[Any]) -> list[Sequence[Any]]:
    starts = range(0, len(items), _ITEMS_PER_MESSAGE)
    return [items[start : start + _ITEMS_PER_MESSAGE] for start in starts]
