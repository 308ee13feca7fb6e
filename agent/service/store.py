"""The directory of windows. A disk that is full or broken costs windows, and nothing more."""

import errno
import fcntl
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from agent.base.errors import AgentError
from agent.base.folders import make_exclusive
from agent.recording import window_paths
from agent.recording.facts import Header
from agent.recording.window_paths import WindowPath
from agent.service.config.settings import ConfigError
from agent.service.losses import Losses
from agent.service.push.outbox import Outbox
from agent.service.retention import Retention
from agent.service.systemd.journal import OngoingWarning

log = logging.getLogger(__name__)


class Store:
    """One daemon at a time may use a directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._lock = _lock_at_start(directory)
        self.pushing = False
        """Whether new windows go into the outbox too."""
        self.warning = OngoingWarning(log)
        self._open: dict[WindowPath, BinaryIO] = {}
        self.retention = Retention(directory, self._open)
        self.outbox = Outbox(directory, self.retention.timeline)
        self.outbox.resume(directory)
        self.losses = Losses(directory)

    def take_over(self, old: "Store") -> None:
        """Carry on from a store that has no open window. Those still to be pushed come along."""
        self.outbox, self.retention.deleted = old.outbox, old.retention.deleted
        self.outbox.move_to(self.directory, self.retention.timeline)
        self.losses.take_over(old.losses)
        old.close()

    def adopt_outbox(self, directory: Path) -> None:
        """Bring over what waits in an earlier directory, which may have become read-only."""
        if not os.path.isdir(directory):  # noqa: PTH112 (`Path.is_dir` can raise)
            return
        try:
            lock = _lock(directory)
        except BlockingIOError:
            # Whoever uses it, this daemon included, has taken its outbox too.
            return
        except OSError as error:
            log.warning("Cannot look for windows to push in %s: %s", directory, error.strerror)
            return
        try:
            self.outbox.resume(directory)
            self.outbox.move_to(self.directory, self.retention.timeline)
        finally:
            os.close(lock)

    def outbox_directories(self) -> set[Path]:
        """Where windows wait to be pushed, or are going to."""
        waiting = {window.folder.parent for window in self.outbox.pending()}
        return waiting | {self.directory} if self.pushing else waiting

    def holds_directory(self) -> bool:
        """False once the directory that was locked has been removed, renamed or replaced."""
        try:
            return os.path.samestat(os.fstat(self._lock), self.directory.stat())
        except OSError:
            return False

    def create(self, header: Header) -> tuple[WindowPath, BinaryIO]:
        self._renew_lock()
        window_path = window_paths.path_of(header.name, header.id, header.started)
        path = self._path(window_path)
        make_exclusive(path.parent, 0o700)
        self._open[window_path] = open(path, "xb", opener=_open_private)  # noqa: SIM115
        # From the start, so that a window which a crash cuts short is sent too.
        if self.pushing:
            self.outbox.reserve(window_path, path)
        return window_path, self._open[window_path]

    def release(self, window_path: WindowPath, keep: bool = True) -> None:
        """Nothing more will be written to this window."""
        # Closing tries again to write what could not be written, which has been reported.
        with suppress(OSError):
            self._open.pop(window_path).close()
        with suppress(OSError):
            if keep:
                self.outbox.enqueue(window_path)
                self.retention.add(window_path, self._path(window_path).stat())
            else:
                self.outbox.cancel(window_path)
                self._path(window_path).unlink()

    def report_failure(self, error: OSError) -> None:
        self.warning.report(
            f"Cannot write to {self.directory}: {error.strerror}. Samples are being dropped; "
            "storing resumes as soon as it can"
        )

    def report_success(self) -> None:
        self.warning.clear(f"Windows are being stored in {self.directory} again")

    def prune(self, now: int, monotonic: int, keep: int, max_size: int) -> None:
        try:
            self._renew_lock()
        except OSError as error:
            self.report_failure(error)
            return
        timeline = self.retention.timeline
        if timeline.observe(now, monotonic):
            self.retention.restart_sweep()
        self.retention.enforce(now, keep, max_size)
        self.outbox.expire(now)
        self.losses.expire(timeline, timeline.steady(now) - keep)

    def close(self) -> None:
        os.close(self._lock)

    def _renew_lock(self) -> None:
        if not self.holds_directory():
            old, self._lock = self._lock, _lock(self.directory)
            os.close(old)
            log.warning("%s was removed or replaced. Storing goes on there", self.directory)
            self.retention.restart_sweep()

    def _path(self, window_path: WindowPath) -> Path:
        return self.directory.joinpath(*window_path)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _lock(directory: Path) -> int:
    make_exclusive(directory, 0o700)
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise BlockingIOError(errno.EBUSY, "another daemon is using it") from None
    return descriptor


def _lock_at_start(directory: Path) -> int:
    try:
        make_exclusive(directory, 0o700)
        if not os.access(directory, os.W_OK):
            read_only = os.statvfs(directory).f_flag & os.ST_RDONLY
            code = errno.EROFS if read_only else errno.EACCES
            raise OSError(code, os.strerror(code))
        return _lock(directory)
    except BlockingIOError:
        raise AgentError(
            f"another daemon is using {directory}. Stop it, or name another directory"
        ) from None
    except OSError as error:
        advice = "Name another"
        if error.errno == errno.EROFS:
            advice = "Under systemd, run `install-service` again to let the unit write there"
        kind = AgentError if error.errno in (errno.ENOSPC, errno.EDQUOT) else ConfigError
        raise kind(f"directory: cannot use {directory}: {error.strerror}. {advice}") from error
