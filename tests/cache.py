"""Folders under build/ that are made once for each set of inputs."""

import fcntl
import hashlib
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
BUILD = REPOSITORY / "build"


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a file lock, so that concurrent test runs take turns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, inputs: Iterable[object], fill: Callable[[Path], object]) -> Path:
    """Return the folder that `fill` makes. A file counts by its content, other inputs as text."""
    digest = hashlib.sha256()
    for item in inputs:
        digest.update(item.read_bytes() if isinstance(item, Path) else str(item).encode())
        digest.update(b"\0")
    folder = BUILD / f"{name}-{digest.hexdigest()[:12]}"
    if not folder.exists():
        with locked(Path(f"{folder}.lock")):
            if not folder.exists():
                partial = Path(f"{folder}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                fill(partial)
                partial.rename(folder)
    return folder


def run_tool(*command: str | Path, cwd: Path | None = None) -> str:
    """Run a build tool quietly and return its output. A failure carries all that it printed."""
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        words = " ".join(map(str, command))
        raise RuntimeError(f"{words} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout
