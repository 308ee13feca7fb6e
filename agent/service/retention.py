"""Deletes the oldest windows once they are too old or too many, and nothing else."""

import logging
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from agent.base.units import SECOND
from agent.recording import window_paths
from agent.recording.window_paths import WindowPath
from agent.service.systemd.journal import OngoingWarning
from agent.service.timeline import Timeline

log = logging.getLogger(__name__)

# A week of many guests is too much for one go: the main loop must keep running.
_FILES_PER_STEP = 2000
_MAX_SWEEP_INTERVAL = 60 * SECOND
# Making a little more room than is needed keeps sweeps rare.
_FILL_AFTER_SWEEP = 0.95


class _WindowFile(NamedTuple):
    started: int
    file: str
    size: int


class _FolderSummary(NamedTuple):
    modified: int
    size: int
    oldest: int | None


class Retention:
    """Remembers one total for each hour's folder, and nothing for each window.

    The times that it compares are the steady ones of its `timeline`.
    """

    def __init__(self, directory: Path, in_use: Collection[WindowPath]) -> None:
        self.size = 0
        """Of all windows, as of the last sweep, and of those added since."""
        self.deleted = 0
        self._directory = directory
        self._in_use = in_use
        self.timeline = Timeline(directory)
        self._folders: dict[str, _FolderSummary] = {}
        self._sweep: Iterator[None] | None = None
        self._last_sweep: int | None = None
        self._warning = OngoingWarning(log)

    def add(self, window_path: WindowPath, status: os.stat_result) -> None:
        """A window has reached its final size."""
        self.size += _disk_usage(status)
        self._folders.pop(window_path.folder, None)

    def enforce(self, now: int, keep: int, max_size: int) -> None:
        """Do a bounded part of a sweep, if one is due."""
        now = self.timeline.steady(now)
        interval = min(keep // 10, _MAX_SWEEP_INTERVAL)
        due = self._last_sweep is None or abs(now - self._last_sweep) >= interval
        if self._sweep is None and (due or self.size > max_size):
            self._sweep, self._last_sweep = self._sweep_steps(now - keep, max_size), now
        sweep, self._sweep = self._sweep, None
        for count, _ in enumerate(sweep or ()):
            if count == _FILES_PER_STEP:
                self._sweep = sweep
                return

    def restart_sweep(self) -> None:
        """The limits have changed, or the clock has stepped."""
        self._folders = {}
        self._sweep = self._last_sweep = None

    def _sweep_steps(self, cutoff: int, max_size: int) -> Iterator[None]:
        folders: dict[str, _FolderSummary] = {}
        for name, modified in self._hour_folders():
            known = self._folders.get(name)
            if known is None or known.modified != modified:
                windows: list[_WindowFile] = []
                yield from self._list_windows(name, windows)
                oldest = min(windows).started if windows else None
                known = _FolderSummary(modified, sum(window.size for window in windows), oldest)
                self._folders[name] = known
            folders[name] = known
        self._folders = {name: self._folders[name] for name in folders if name in self._folders}
        self.size = sum(folder.size for folder in folders.values())
        target_size = max_size * _FILL_AFTER_SWEEP if self.size > max_size else max_size
        by_age = sorted((f.oldest, name) for name, f in folders.items() if f.oldest is not None)
        for oldest, name in by_age:
            if oldest < cutoff or self.size > target_size:
                yield from self._delete_oldest(name, cutoff, target_size)

    def _hour_folders(self) -> list[tuple[str, int]]:
        with self._logging_errors(), os.scandir(self._directory) as entries:
            return sorted(
                (entry.name, entry.stat().st_mtime_ns)
                for entry in entries
                if window_paths.hour_of(entry.name) is not None
                and entry.is_dir(follow_symlinks=False)
            )
        return []

    def _list_windows(self, folder: str, windows: list[_WindowFile]) -> Iterator[None]:
        with self._logging_errors(), os.scandir(self._directory / folder) as entries:
            for entry in entries:
                yield
                info = window_paths.info_of(folder, entry.name)
                if info is None or (folder, entry.name) in self._in_use:
                    continue
                with suppress(OSError):
                    if entry.is_file(follow_symlinks=False):
                        started = self.timeline.steady(info.started)
                        windows.append(_WindowFile(started, entry.name, _disk_usage(entry.stat())))

    def _delete_oldest(self, folder: str, cutoff: int, target_size: float) -> Iterator[None]:
        windows: list[_WindowFile] = []
        yield from self._list_windows(folder, windows)
        self._folders.pop(folder, None)
        for window in sorted(windows):
            if window.started >= cutoff and self.size <= target_size:
                return
            with self._logging_errors():
                (self._directory / folder / window.file).unlink(missing_ok=True)
                self.size -= window.size
                self.deleted += 1
            yield
        # This fails if anything else is in it.
        with suppress(OSError):
            (self._directory / folder).rmdir()

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        """If one immutable or damaged file ended the sweep, the disk would fill up."""
        try:
            yield
        except FileNotFoundError:
            pass
        except OSError as error:
            self._warning.report(
                f"Cannot delete some old windows from {self._directory}: {error.strerror}"
            )


def _disk_usage(status: os.stat_result) -> int:
    """Small files take more room than their length."""
    return max(status.st_size, status.st_blocks * 512)
