"""Turns the signals that ask us to stop into a flag, so that a run can end in good order."""

import signal
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# One request often arrives twice at once: `timeout` signals both its child and the group.
_REPEAT_SECONDS = 1.0


class Interrupts:
    """A context in which calling the object tells whether one of the signals has come."""

    def __init__(self, launching: bool = False) -> None:
        # A hang-up under nohup is not meant for us. A command that we launch inherits an ignored
        # signal, but only if we leave it so.
        self._left_ignored = _STOP_SIGNALS if launching else (signal.SIGHUP,)
        self.forward: Callable[[int], None] | None = None
        """If set, it gets the signals and we do not stop."""
        self._first_at: float | None = None
        self._previous: dict[signal.Signals, Any] = {}

    def __call__(self) -> bool:
        return self._first_at is not None

    def __enter__(self) -> Self:
        for number in _STOP_SIGNALS:
            if number not in self._left_ignored or signal.getsignal(number) != signal.SIG_IGN:
                self._previous[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _receive(self, number: int, _: FrameType | None) -> None:
        if self.forward:
            self.forward(number)
        elif self._first_at is None:
            self._first_at = time.monotonic()
        elif time.monotonic() - self._first_at > _REPEAT_SECONDS:
            # An output must be stuck. Dying is safe for the guest, and the recording is on disk.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
