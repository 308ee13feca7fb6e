"""Deletes the oldest windows once they are too old or too many, and nothing else."""

import logging
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from agent.base.units import SECOND
from agent.recording import window_paths
from agent.recording.window_paths import Place
from agent.service.systemd.journal import Trouble

log = logging.getLogger(__name__)

# A week of many guests is too much for one go: the main loop must keep turning.
_FILES_AT_ONCE = 2000
_LONGEST_REST = 60 * SECOND
# Making a little more room than is needed keeps sweeps rare.
_FILL_AFTER_SWEEP = 0.95


class _Window(NamedTuple):
    started: int
    file: str
    size: int


class _Folder(NamedTuple):
    modified: int
    size: int
    oldest: int | None


class Retention:
    """Remembers one total for each hour's folder, and nothing for each window."""

    def __init__(self, directory: Path, in_use: Collection[Place]) -> None:
        self.size = 0
        """Of all windows, as of the last sweep, and of those added since."""
        self.deleted = 0
        self._directory = directory
        self._in_use = in_use
        self._folders: dict[str, _Folder] = {}
        self._sweep: Iterator[None] | None = None
        self._swept: int | None = None
        self._trouble = Trouble(log)

    def add(self, place: Place, status: os.stat_result) -> None:
        """A window has reached its final size."""
        self.size += _size(status)
        self._folders.pop(place.folder, None)

    def enforce(self, now: int, keep: int, max_size: int) -> None:
        """Do a bounded part of a sweep, if one is due."""
        rest = min(keep // 10, _LONGEST_REST)
        rested = self._swept is None or abs(now - self._swept) >= rest
        if self._sweep is None and (rested or self.size > max_size):
            self._sweep, self._swept = self._steps(now - keep, max_size), now
        sweep, self._sweep = self._sweep, None
        for count, _ in enumerate(sweep or ()):
            if count == _FILES_AT_ONCE:
                self._sweep = sweep
                return

    def reconsider(self) -> None:
        """The limits have changed."""
        self._sweep = self._swept = None

    def _steps(self, cutoff: int, max_size: int) -> Iterator[None]:
        folders: dict[str, _Folder] = {}
        for name, modified in self._hours():
            known = self._folders.get(name)
            if known is None or known.modified != modified:
                windows: list[_Window] = []
                yield from self._list(name, windows)
                oldest = min(windows).started if windows else None
                known = _Folder(modified, sum(window.size for window in windows), oldest)
                self._folders[name] = known
            folders[name] = known
        self._folders = {name: self._folders[name] for name in folders if name in self._folders}
        self.size = sum(folder.size for folder in folders.values())
        room = max_size * _FILL_AFTER_SWEEP if self.size > max_size else max_size
        for name, folder in folders.items():
            if folder.oldest is not None and (folder.oldest < cutoff or self.size > room):
                yield from self._thin(name, cutoff, room)

    def _hours(self) -> list[tuple[str, int]]:
        with self._going_on(), os.scandir(self._directory) as entries:
            return sorted(
                (entry.name, entry.stat().st_mtime_ns)
                for entry in entries
                if window_paths.hour_of(entry.name) is not None
                and entry.is_dir(follow_symlinks=False)
            )
        return []

    def _list(self, folder: str, windows: list[_Window]) -> Iterator[None]:
        with self._going_on(), os.scandir(self._directory / folder) as entries:
            for entry in entries:
                yield
                label = window_paths.label_of(folder, entry.name)
                if label is None or (folder, entry.name) in self._in_use:
                    continue
                with suppress(OSError):
                    if entry.is_file(follow_symlinks=False):
                        windows.append(_Window(label.started, entry.name, _size(entry.stat())))

    def _thin(self, folder: str, cutoff: int, room: float) -> Iterator[None]:
        windows: list[_Window] = []
        yield from self._list(folder, windows)
        self._folders.pop(folder, None)
        for window in sorted(windows):
            if window.started >= cutoff and self.size <= room:
                return
            with self._going_on():
                (self._directory / folder / window.file).unlink(missing_ok=True)
                self.size -= window.size
                self.deleted += 1
            yield
        # This fails if anything else is in it.
        with suppress(OSError):
            (self._directory / folder).rmdir()

    @contextmanager
    def _going_on(self) -> Iterator[None]:
        """If one immutable or damaged file ended the sweep, the disk would fill up."""
        try:
            yield
        except FileNotFoundError:
            pass
        except OSError as error:
            self._trouble.report(
                f"Cannot delete some old windows from {self._directory}: {error.strerror}"
            )


def _size(status: os.stat_result) -> int:
    """Small files take more room than their length."""
    return max(status.st_size, status.st_blocks * 512)
