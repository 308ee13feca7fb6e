"""Creates output files that are private to the user who asked for them."""

import errno
import itertools
import os
import stat
from pathlib import Path
from typing import BinaryIO

from agent.errors import AgentError


def create_private(path: Path, overwrite: bool = False) -> BinaryIO:
    """Open a new file that only the user who ran us, through sudo or not, can read.

    An old file is replaced and not written through, so that neither a planted link nor a
    descriptor opened earlier reaches the new content. A device or a pipe is opened as it is.
    """
    if overwrite and is_stream(path):
        return path.open("wb")
    try:
        if overwrite:
            path.unlink(missing_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC, 0o600)
    except OSError as error:
        raise AgentError(f"cannot create {path}: {error.strerror}. Try another path") from error
    _give_to_sudo_user(descriptor)
    return os.fdopen(descriptor, "wb")


def fresh_path(stem: str | Path, *suffixes: str) -> Path:
    """`stem`, or else `stem-2` and so on, with the first suffix; free with each of the suffixes."""
    stems = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
    free = next(s for s in stems if not any(os.path.lexists(f"{s}{end}") for end in suffixes))
    return Path(f"{free}{suffixes[0]}")


def is_stream(path: Path) -> bool:
    """True for /dev/null, a named pipe, and the kernel's own links such as /dev/stdout."""
    if not os.path.lexists(path):
        return False
    if Path(os.path.abspath(path)).parent in map(Path, ("/dev", "/dev/fd", "/proc/self/fd")):  # noqa: PTH100
        return True
    mode = path.lstat().st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)


def _give_to_sudo_user(descriptor: int) -> None:
    if os.geteuid() != 0 or "SUDO_UID" not in os.environ:
        return
    try:
        os.fchown(descriptor, int(os.environ["SUDO_UID"]), int(os.environ.get("SUDO_GID", -1)))
    except OSError as error:
        # Some file systems, such as FAT, have no owners to change.
        if error.errno != errno.EPERM:
            raise
