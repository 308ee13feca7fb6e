"""Caches generated ELF files where the user's perf can open them."""

import os
import re
from pathlib import Path, PurePath

from agent.base.errors import AgentError
from agent.base.files import replacing
from agent.base.folders import make_exclusive
from agent.formats.perf.elf import Elf

# Root's home is closed to the user who ran sudo, and the user's own is no place for root to write.
_SUDO_CACHE = Path("/var/cache/unikprof-images")
# Others may pass through a folder, but not list it. The files themselves are private.
_FOLDER_MODE = 0o711


def relative_path(elf: Elf) -> PurePath:
    """perf shows the last part, and matches it in `perf diff`."""
    return PurePath(elf.build_id.hex(), safe_name(elf.name))


def safe_name(name: str) -> str:
    """Some versions of perf put file names in shell commands."""
    return re.sub(r"[^\w.+-]+", "_", name, flags=re.ASCII).strip("_.-")[:100] or "image"


def store_elf(elf: Elf) -> PurePath:
    """Store the file, unless it is there already, and return its absolute path."""
    path = _cache_folder() / relative_path(elf)
    _make_folder(path.parent)
    if not _holds(path, elf.content):
        with replacing(path) as file:
            file.write(elf.content)
    return path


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
