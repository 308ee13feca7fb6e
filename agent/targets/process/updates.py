"""What the sampler tells its parent: samples, where their code lies, and the open files."""

import os
import pickle
import socket
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from agent.recording.facts import Batch

_MAX_MESSAGE_SIZE = 1 << 16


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
    pid: int = 0
    """Without a file: the process whose code it is."""


class Update(NamedTuple):
    """A stretch of the run."""

    mappings: list[ResolvedMapping]
    """Those that are new, at the addresses that the samples have for them."""
    thread_names: dict[int, str]
    batch: Batch
    notes: list[str]


class FileChannel:
    """Hands the parent each image's open file, since its path may be gone a moment later."""

    def __init__(self) -> None:
        self._receiver, self.sender = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._receiver.setblocking(False)
        self._parent = os.getpid()
        self._local: deque[tuple[FileId, int]] = deque()

    def send(self, file: FileId, descriptor: int) -> None:
        """Takes over the descriptor."""
        if os.getpid() == self._parent:
            # It could fill the socket, and would then wait for itself.
            self._local.append((file, descriptor))
        else:
            socket.send_fds(self.sender, [pickle.dumps(file)], [descriptor])
            os.close(descriptor)

    def receive(self) -> Iterator[tuple[FileId, int]]:
        """All that has arrived. Each descriptor is open until the next one is asked for."""
        while True:
            try:
                file, descriptor = self._local.popleft() if self._local else self._read()
            except BlockingIOError:
                return
            try:
                yield file, descriptor
            finally:
                os.close(descriptor)

    def close(self) -> None:
        deque(self.receive(), maxlen=0)
        self._receiver.close()
        self.sender.close()

    def _read(self) -> tuple[FileId, int]:
        while True:
            message, descriptors, _, _ = socket.recv_fds(self._receiver, _MAX_MESSAGE_SIZE, 1)
            if descriptors:
                return pickle.loads(message), descriptors[0]
