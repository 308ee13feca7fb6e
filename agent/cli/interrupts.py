"""Turns the signals that ask us to stop into a flag, so that a run can end in good order."""

import contextlib
import signal
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

import click

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# One request often arrives twice at once: `timeout` signals both its child and the group.
_REPEAT_SECONDS = 1.0


class Interrupts:
    """A context in which calling the object tells whether one of the signals has come."""

    def __init__(self, launching: bool = False) -> None:
        # A hang-up under nohup is not meant for us. A command that we launch inherits an ignored
        # signal, but only if we leave it so.
        self._left_ignored = _STOP_SIGNALS if launching else (signal.SIGHUP,)
        self.forward: Callable[[int], bool] | None = None
        """If set, it gets the signals and we do not stop. It says whether anyone received one."""
        self.is_usual_end = not launching
        """Whether Ctrl-C is how the run is meant to end, and so no reason to end a script."""
        self.ends_by_sigint = False
        self._got_sigint = False
        self._first_at: float | None = None
        self._previous: dict[signal.Signals, Any] = {}

    def __call__(self) -> bool:
        return self._first_at is not None

    def __enter__(self) -> Self:
        for number in _STOP_SIGNALS:
            if number not in self._left_ignored or signal.getsignal(number) != signal.SIG_IGN:
                self._previous[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        cut_short = self._got_sigint and (not self.is_usual_end or isinstance(error, click.Abort))
        in_order = error is None or isinstance(error, click.Abort | click.exceptions.Exit)
        if in_order and (cut_short or self.ends_by_sigint):
            die_by_sigint()

    def _receive(self, number: int, _: FrameType | None) -> None:
        if self.forward and self.forward(number):
            return
        self._got_sigint |= number == signal.SIGINT
        if self._first_at is None:
            self._first_at = time.monotonic()
        elif time.monotonic() - self._first_at > _REPEAT_SECONDS:
            # An output must be stuck. Dying is safe for the guest, and the recording is on disk.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


def die_by_sigint() -> None:
    """A shell goes on with its loop or script after any exit status, even 130."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.raise_signal(signal.SIGINT)
