"""Keeps generated ELF files where the user's perf can open them."""

import os
import re
from pathlib import Path, PurePath

from agent.files import create_private
from agent.formats.perf.elf import Elf

# Root's home is closed to the user who ran sudo, and the user's own is no place for root to write.
_SUDO_STORE = Path("/var/cache/unikprof-images")
# Others may pass through a folder, but not list it. The files themselves are private.
_FOLDER_MODE = 0o711


def relative_path(elf: Elf) -> PurePath:
    """perf shows the last part, and matches it in `perf diff`."""
    return PurePath(elf.build_id.hex(), safe_name(elf.name))


def safe_name(name: str) -> str:
    """Some versions of perf put file names in shell commands."""
    return re.sub(r"[^\w.+-]+", "_", name, flags=re.ASCII).strip("_.-")[:100] or "image"


def keep(elf: Elf) -> PurePath:
    """Store the file, unless it is there already, and return its absolute path."""
    path = _store() / relative_path(elf)
    if not path.exists():
        _make_folder(path.parent)
        partial = path.with_name(f".{os.getpid()}.partial")
        with create_private(partial, overwrite=True) as file:
            file.write(elf.content)
        partial.rename(path)
    return path


def _store() -> Path:
    if os.geteuid() == 0 and "SUDO_UID" in os.environ:
        return _SUDO_STORE / str(int(os.environ["SUDO_UID"]))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache.absolute() / "unikprof" / "images"


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(_FOLDER_MODE)
