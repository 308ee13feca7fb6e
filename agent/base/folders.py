"""Reaches a folder by a way that no other user can have laid for root."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_MOST_LINKS = 40  # as in Linux


@contextmanager
def entered(folder: Path) -> Iterator[int]:
    """A descriptor for `dir_fd`. Root follows its own links, and those of the user who ran sudo."""
    with ExitStack() as descriptors:
        yield _walk(folder, descriptors, None)


def make_exclusive(folder: Path, mode: int) -> None:
    """Create what is missing. For root, also make sure that nobody else can change any of it.

    From then on the folder can be used by its path, and what is in it can be trusted.
    """
    with ExitStack() as descriptors:
        status = os.fstat(_walk(folder.absolute(), descriptors, mode))
    if os.geteuid() == 0 and _others_can_write(status):
        raise _refusal(f"other users can write in {folder}")


def _walk(folder: Path, descriptors: ExitStack, exclusive_mode: int | None) -> int:
    """One part at a time, so that what is checked is what is used."""
    pending, links, here, reached = [*reversed(folder.parts), "."], 0, None, Path()
    while pending:
        name = pending.pop()
        if exclusive_mode is not None:
            _create(name, here, exclusive_mode)
        step = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=here)
        descriptors.callback(os.close, step)
        status = os.fstat(step)
        if os.geteuid() == 0 and name != ".":
            _check(reached / name, status, exclusive=exclusive_mode is not None)
        if stat.S_ISLNK(status.st_mode):
            if (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            pending += reversed(Path(os.readlink("", dir_fd=step)).parts)
        elif stat.S_ISDIR(status.st_mode):
            here, reached = step, reached / name
        else:
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
    assert here is not None
    return here


def _create(name: str, parent: int | None, mode: int) -> None:
    with suppress(FileExistsError):
        os.mkdir(name, mode, dir_fd=parent)
        os.chmod(name, mode, dir_fd=parent, follow_symlinks=False)


def _check(path: Path, status: os.stat_result, exclusive: bool) -> None:
    if stat.S_ISLNK(status.st_mode):
        if status.st_uid not in (0, 0 if exclusive else int(os.environ.get("SUDO_UID", 0))):
            raise _refusal(f"{path} is another user's link")
    elif exclusive and status.st_uid != 0:
        raise _refusal(f"{path} belongs to another user")
    # In a sticky folder such as /tmp, others can add entries but cannot replace root's.
    elif exclusive and _others_can_write(status) and not status.st_mode & stat.S_ISVTX:
        raise _refusal(f"other users can write in {path}")


def _others_can_write(status: os.stat_result) -> bool:
    return bool(status.st_mode & (stat.S_IWOTH | (stat.S_IWGRP if status.st_gid else 0)))


def _refusal(reason: str) -> OSError:
    return OSError(errno.EPERM, reason)
