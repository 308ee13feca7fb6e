"""Records, under /run, of what a live agent may have to undo.

An agent and its sampler keep their claim locked. A claim that can be locked therefore belongs to
processes that are all dead, and `recover` may act on it.
"""

import ctypes
import fcntl
import json
import mmap
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agent.base import syscalls
from agent.base.errors import AgentError

DIRECTORY = Path("/run/unikprof")

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# A claim is one page of scratch memory, then its details as JSON.
_SCRATCH_SIZE = mmap.PAGESIZE


class Claim:
    """`details` say what is claimed. `scratch`, at `address`, outlives whoever wrote to it."""

    def __init__(self, descriptor: int, path: Path | None, details: dict[str, Any]) -> None:
        self.descriptor = descriptor
        self.details = details
        self.scratch = mmap.mmap(descriptor, _SCRATCH_SIZE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.scratch))
        self._path = path

    def close(self) -> None:
        """Let go, and leave the claim for someone else to judge."""
        self.scratch.close()
        os.close(self.descriptor)

    def drop(self) -> None:
        """There is nothing left to undo."""
        if self._path:
            self._path.unlink(missing_ok=True)
        self.close()


class Claims:
    """Claims that end with this process, as a simulated host does."""

    def create(self, kind: str, details: dict[str, Any]) -> Claim:
        details = {**details, "kind": kind, "pid": os.getpid(), "boot": _BOOT_ID.read_text()}
        content = bytes(_SCRATCH_SIZE) + json.dumps(details).encode()
        return Claim(*self._store(kind, content), details)

    def abandoned(self) -> Iterator[Claim]:
        """Lock and yield each claim of this boot whose owners are dead. Close or drop each one."""
        return iter(())

    def count(self, kind: str = "*") -> int:
        """How many claims other processes can see, live or abandoned."""
        return 0

    def _store(self, kind: str, content: bytes) -> tuple[int, Path | None]:
        descriptor = syscalls.memfd_create("claim")
        os.write(descriptor, content)
        return descriptor, None


class ClaimDirectory(Claims):
    """Claims that outlive their owners, as files."""

    def __init__(self, directory: Path = DIRECTORY) -> None:
        self._directory = directory

    def abandoned(self) -> Iterator[Claim]:
        for path in sorted(self._directory.glob("*.claim")):
            descriptor = _lock(path)
            if descriptor is None:
                continue
            claim = Claim(descriptor, path, json.loads(path.read_bytes()[_SCRATCH_SIZE:]))
            if claim.details["boot"] == _BOOT_ID.read_text():
                yield claim
            else:
                claim.drop()

    def count(self, kind: str = "*") -> int:
        return len(list(self._directory.glob(f"{kind}-*.claim")))

    def _store(self, kind: str, content: bytes) -> tuple[int, Path | None]:
        path = self._directory / f"{kind}-{secrets.token_hex(8)}.claim"
        # It gets its real name only when it is locked and whole.
        draft = path.with_suffix(".draft")
        try:
            self._directory.mkdir(mode=0o700, exist_ok=True)
            descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            draft.write_bytes(content)
            draft.rename(path)
        except OSError as error:
            raise AgentError(
                f"cannot keep a record in {self._directory}: {error.strerror}. Without one, a "
                "crash could leave a guest paused, so make that folder writable first"
            ) from error
        return descriptor, path


def _lock(path: Path) -> int | None:
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Someone else may have dealt with it between the open and the lock.
        if os.fstat(descriptor).st_nlink:
            return descriptor
    except BlockingIOError:
        pass
    os.close(descriptor)
    return None
