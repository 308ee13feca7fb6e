"""The daemon's log: one line for each event, on standard error."""

import logging
import os
import sys

from agent.base.text import printable

# As in sd-daemon(3). The journal takes a line's priority from such a prefix.
_PRIORITIES = {logging.ERROR: 3, logging.WARNING: 4}
_INFO = 6


class _LineFormatter(logging.Formatter):
    def __init__(self, to_journal: bool) -> None:
        super().__init__(datefmt="%Y-%m-%d %H:%M:%S")
        self._to_journal = to_journal

    def format(self, record: logging.LogRecord) -> str:
        # Guests choose their names, and must not be able to start a line of their own.
        message = printable(super().format(record))
        if self._to_journal:
            return f"<{_PRIORITIES.get(record.levelno, _INFO)}>{message}"
        return f"{self.formatTime(record, self.datefmt)} {record.levelname.lower()}: {message}"


class OngoingWarning:
    """A condition that may last. It is logged when it begins, changes and ends."""

    def __init__(self, log: logging.Logger) -> None:
        self.message = ""
        self._log = log

    def report(self, message: str) -> None:
        if message != self.message:
            self.message = message
            self._log.warning("%s", message)

    def clear(self, message: str) -> None:
        if self.message:
            self.message = ""
            self._log.info("%s", message)


def start_logging() -> None:
    stream = os.fstat(sys.stderr.fileno())
    handler = logging.StreamHandler()
    handler.setFormatter(
        _LineFormatter(os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}")
    )
    log = logging.getLogger("agent")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
