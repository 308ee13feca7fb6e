"""The windows that are still to be sent, as hard links in a folder beside them.

A link costs no room while its window is stored, outlives a restart, and keeps the data for as long
as the server would take it, whatever retention does. Its name ends in how many of the window's
parts have been sent. Where there can be no link, an empty file stands for the stored window until
that is finished and has been copied.
"""

import logging
import os
import shutil
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from agent.base.units import SECOND
from agent.profile.figures import counted
from agent.recording import window_paths
from agent.recording.window_paths import WindowInfo, WindowPath
from agent.service.timeline import Timeline

log = logging.getLogger(__name__)

# Pyroscope refuses a profile that is older, or that is further ahead of its clock.
MAX_AGE = 3600 * SECOND
MAX_CLOCK_SKEW = 600 * SECOND

_FOLDER = "outbox"
_EXPIRY_INTERVAL = 10 * SECOND


@dataclass
class PendingWindow:
    folder: Path
    window_path: WindowPath
    info: WindowInfo
    original: Path
    """The stored window, which retention may have deleted."""
    parts_sent: int = 0
    held: bool = False
    """The server refused a request, so this waits for a reload or for another's success."""

    @property
    def path(self) -> Path:
        return self.folder / f"{self.window_path.folder}+{self.window_path.file}+{self.parts_sent}"

    @property
    def is_placeholder(self) -> bool:
        try:
            return self.path.stat().st_size == 0
        except OSError:
            return True

    @property
    def content(self) -> Path:
        return self.original if self.is_placeholder else self.path


class Outbox:
    """The main loop fills, moves and expires it, while a pusher's thread empties it."""

    def __init__(self, directory: Path, timeline: Timeline) -> None:
        self.expired = 0
        self._timeline = timeline
        self.wakeup = threading.Event()
        self.sender_lock = threading.Lock()
        """Held by a pusher for as long as it runs, so that its successor repeats no request."""
        self.folder = directory / _FOLDER
        self._paths_lock = threading.Lock()
        self._pending: dict[WindowPath, PendingWindow] = {}
        self._reserved: dict[WindowPath, PendingWindow] = {}
        self._last_expiry = 0

    def __len__(self) -> int:
        return len(self._pending)

    def resume(self, directory: Path) -> None:
        """Queue the windows that an earlier daemon left in this directory's outbox."""
        folder = directory / _FOLDER
        for path in sorted(folder.glob("*+*+*")):
            hour, file, sent = path.name.split("+", 2)
            if (info := window_paths.info_of(hour, file)) and sent.isdecimal():
                window_path = WindowPath(hour, file)
                original = directory / hour / file
                if window_path not in self._pending:
                    self._queue(PendingWindow(folder, window_path, info, original, int(sent)))

    def move_to(self, directory: Path, timeline: Timeline) -> None:
        """A window that does not fit in the new directory is sent from the old one."""
        self.folder, self._timeline = directory / _FOLDER, timeline
        with self._paths_lock:
            for window in self.pending():
                if window.folder != self.folder:
                    _move(window, self.folder)
        self.resume(directory)

    def reserve(self, window_path: WindowPath, file: Path) -> None:
        info = window_paths.info_of(*window_path)
        assert info
        window = PendingWindow(self.folder, window_path, info, file)
        self._reserved[window_path] = window
        # With no file at all the window is still stored and sent, though not after a restart.
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, exist_ok=True)
            try:
                os.link(file, window.path)
            except OSError:
                window.path.touch(0o600)

    def enqueue(self, window_path: WindowPath) -> None:
        if window := self._reserved.pop(window_path, None):
            self._queue(window)

    def cancel(self, window_path: WindowPath) -> None:
        if window := self._reserved.pop(window_path, None):
            self.remove(window)

    def pending(self) -> list[PendingWindow]:
        """Roughly oldest first."""
        return list(self._pending.values())

    def age(self, window: PendingWindow, now: int) -> int:
        """The server's clock has not stepped with ours."""
        return self._timeline.steady(now) - self._timeline.steady(window.info.started)

    def open(self, window: PendingWindow) -> BinaryIO:
        with self._paths_lock:
            return window.content.open("rb")

    def mark_sent(self, window: PendingWindow, sent: int) -> None:
        """If the rename fails, the worst that can follow is that a part is sent twice."""
        with self._paths_lock, suppress(OSError):
            window.path.rename(replace(window, parts_sent=sent).path)
            window.parts_sent = sent

    def remove(self, window: PendingWindow) -> None:
        with self._paths_lock, suppress(OSError):
            window.path.unlink()
        self._pending.pop(window.window_path, None)

    def expire(self, now: int) -> None:
        if abs(now - self._last_expiry) < _EXPIRY_INTERVAL:
            return
        self._last_expiry = now
        expired = [window for window in self.pending() if self.age(window, now) > MAX_AGE]
        for window in expired:
            self.remove(window)
        if expired:
            self.expired += len(expired)
            log.warning("Gave up pushing %s, after an hour", counted(len(expired), "window"))

    def _queue(self, window: PendingWindow) -> None:
        if window.is_placeholder:
            with suppress(OSError):
                _copy(window.original, window.path)
        self._pending[window.window_path] = window
        self.wakeup.set()


def _move(window: PendingWindow, folder: Path) -> None:
    source, target = window.path, replace(window, folder=folder).path
    with suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        try:
            os.link(window.content, target)
        except OSError:
            _copy(window.content, target)
        window.folder = folder
        source.unlink()


def _copy(source: Path, target: Path) -> None:
    """All or nothing, since half a copy would pass for a window."""
    draft = target.with_name("copy.tmp")
    try:
        draft.touch(0o600)
        shutil.copyfile(source, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
