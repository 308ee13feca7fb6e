"""Caches generated ELF files where the user's perf can open them, and removes the old ones."""

import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from agent.base.errors import AgentError
from agent.base.files import replacing
from agent.base.folders import make_exclusive
from agent.formats.perf.elf import Elf

# Root's home is closed to the user who ran sudo, and the user's own is no place for root to write.
_SUDO_CACHE = Path("/var/cache/unikprof-images")
# Others may pass through a folder, but not list it. The files themselves are private.
_FOLDER_MODE = 0o711
_BUILD_ID = re.compile(r"[0-9a-f]{40}")

MAX_BYTES = 1 << 30
MAX_UNUSED_SECONDS = 30 * 86_400
# Whatever their size, since a perf.data that was just written must open.
MIN_KEPT_SECONDS = 86_400
_RENEWAL_SECONDS = 600


def relative_path(elf: Elf) -> PurePath:
    """perf shows the last part, and matches it in `perf diff`."""
    return PurePath(elf.build_id.hex(), safe_name(elf.name))


def safe_name(name: str) -> str:
    """Some versions of perf put file names in shell commands."""
    return re.sub(r"[^\w.+-]+", "_", name, flags=re.ASCII).strip("_.-")[:100] or "image"


class ElfCache:
    """An image was last used when its folder last changed. Under sudo only root can set that."""

    def __init__(self) -> None:
        self._used: set[Path] = set()
        self._renewed = time.time()

    def store(self, elf: Elf) -> PurePath:
        """Store the file, unless it is there already, and return its absolute path."""
        cache = _cache_folder()
        path = cache / relative_path(elf)
        _make_folder(cache)
        with _locked(cache):
            _make_folder(path.parent)
            if not _holds(path, elf.content):
                with replacing(path) as file:
                    file.write(elf.content)
            _mark_used(path.parent)
            if not self._used:
                _prune(cache)
        self._used.add(path.parent)
        return path

    def renew(self, at_once: bool = False) -> None:
        """Keeps the images of a stream for as long as it runs. Cheap enough for every batch."""
        if at_once or abs(time.time() - self._renewed) > _RENEWAL_SECONDS:
            self._renewed = time.time()
            for folder in self._used:
                _mark_used(folder)


def _mark_used(folder: Path) -> None:
    # The user may have cleared the cache, or it may be read-only.
    with suppress(OSError):
        os.utime(folder, (time.time(),) * 2)


@contextmanager
def _locked(cache: Path) -> Iterator[None]:
    """Keeps another run from removing an image between our finding it and marking it."""
    descriptor = os.open(cache, os.O_RDONLY | os.O_DIRECTORY)
    try:
        # NFS cannot lock a folder.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _prune(cache: Path) -> None:
    """Follows no link, and leaves alone what is not named as we name it."""
    images = []
    for folder in cache.iterdir():
        with suppress(OSError):
            if _BUILD_ID.fullmatch(folder.name) and not folder.is_symlink():
                size = sum(file.lstat().st_size for file in folder.iterdir())
                images.append((time.time() - folder.stat().st_mtime, size, folder))
    total = 0
    for unused, size, folder in sorted(images):
        total += size
        if unused > (MIN_KEPT_SECONDS if total > MAX_BYTES else MAX_UNUSED_SECONDS):
            shutil.rmtree(folder, ignore_errors=True)


def _cache_folder() -> Path:
    if os.geteuid() == 0 and "SUDO_UID" in os.environ:
        return _SUDO_CACHE / str(int(os.environ["SUDO_UID"]))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache.absolute() / "unikprof" / "images"


def _make_folder(folder: Path) -> None:
    try:
        make_exclusive(folder, _FOLDER_MODE)
    except OSError as error:
        raise AgentError(
            f"cannot keep perf's images in {_cache_folder()}: {error.strerror}. "
            "Try --format bundle, or set XDG_CACHE_HOME to a folder of your own"
        ) from error


def _holds(path: Path, content: bytes) -> bool:
    """Its name is not enough: under sudo the file is the user's, who may have changed it."""
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
