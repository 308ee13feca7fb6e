"""Creates output files that are private to the user who asked for them."""

import errno
import itertools
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from agent.base.errors import AgentError
from agent.base.folders import entered

_KERNELS_FOLDERS = tuple(map(Path, ("/dev", "/dev/fd", "/proc/self/fd")))
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_STREAM_TYPES = (stat.S_IFIFO, stat.S_IFCHR)


def create_private(path: Path, overwrite: bool = False) -> BinaryIO:
    """Open a new file that only the user who ran us, through sudo or not, can read.

    An old file is replaced and not written through, so that neither a planted link nor a
    descriptor opened earlier reaches the new content. A device or a pipe is opened as it is.
    """
    with _folder_of(path) as folder:
        if overwrite and is_stream(path):
            return _open_stream(path, folder)
        if overwrite:
            _remove(path.name, folder)
        return _create(path.name, folder)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Like `create_private` with `overwrite`, but an old file stays until the new one is whole."""
    if is_stream(path):
        with create_private(path, overwrite=True) as stream:
            yield stream
        return
    partial = _partial_name()
    with _folder_of(path) as folder:
        try:
            with _create(partial, folder) as stream:
                yield stream
            os.replace(partial, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            _remove(partial, folder)


class ProvisionalFile:
    """A new private file that `close` removes, unless `keep` came first.

    With `overwrite`, an old file stays until `keep`, and writing can go on after that.
    """

    def __init__(self, path: Path, overwrite: bool) -> None:
        self._path = path
        self._name = _partial_name() if overwrite else path.name
        self.kept = False
        with _folder_of(path) as folder:
            self.stream = _create(self._name, folder)
            self._folder = os.dup(folder)

    def keep(self) -> None:
        with _creating(self._path):
            os.replace(
                self._name, self._path.name, src_dir_fd=self._folder, dst_dir_fd=self._folder
            )
        self.kept = True

    def close(self) -> None:
        with ExitStack() as last:
            last.callback(os.close, self._folder)
            last.callback(self.stream.close)
            if not self.kept:
                _remove(self._name, self._folder)


def fresh_path(stem: str | Path, *suffixes: str) -> Path:
    """`stem`, or else `stem-2` and so on, with the first suffix; free with each of the suffixes."""
    stems = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
    free = next(s for s in stems if not any(os.path.lexists(f"{s}{end}") for end in suffixes))
    return Path(f"{free}{suffixes[0]}")


def is_stream(path: Path) -> bool:
    """True for /dev/null, a named pipe, and the kernel's own links such as /dev/stdout."""
    if not os.path.lexists(path):
        return False
    return _is_the_kernels(path) or stat.S_IFMT(path.lstat().st_mode) in _STREAM_TYPES


@contextmanager
def _folder_of(path: Path) -> Iterator[int]:
    with _creating(path), entered(path.parent) as folder:
        yield folder


@contextmanager
def _creating(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AgentError(f"cannot create {path}: {error.strerror}. Try another path") from error


def _partial_name() -> str:
    return f".unikprof-{os.urandom(8).hex()}.partial"


def _create(name: str, folder: int) -> BinaryIO:
    descriptor = os.open(name, _NEW_FILE, 0o600, dir_fd=folder)
    _give_to_sudo_user(descriptor)
    return os.fdopen(descriptor, "wb")


def _remove(name: str, folder: int) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def _is_the_kernels(path: Path) -> bool:
    return path.absolute().parent in _KERNELS_FOLDERS and not path.is_dir()


def _open_stream(path: Path, folder: int) -> BinaryIO:
    """Appends, since /dev/stdout may be a file that the shell opened with >>."""
    if _is_the_kernels(path):
        return path.open("ab")
    stream = os.fdopen(os.open(path.name, os.O_WRONLY | os.O_NOFOLLOW, dir_fd=folder), "wb")
    # It is checked once open, since it may have been swapped for something else meanwhile.
    status = os.fstat(stream.fileno())
    owners = (os.geteuid(), int(os.environ.get("SUDO_UID", 0)))
    if stat.S_IFMT(status.st_mode) not in _STREAM_TYPES or status.st_uid not in owners:
        stream.close()
        raise AgentError(f"{path} is another user's pipe or device. Try another path")
    return stream


def _give_to_sudo_user(descriptor: int) -> None:
    if os.geteuid() != 0 or "SUDO_UID" not in os.environ:
        return
    try:
        os.fchown(descriptor, int(os.environ["SUDO_UID"]), int(os.environ.get("SUDO_GID", -1)))
    except OSError as error:
        # Some file systems, such as FAT, have no owners to change.
        if error.errno != errno.EPERM:
            raise
