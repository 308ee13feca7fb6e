"""The one line on a terminal that shows a run going on."""

import contextlib
import os
import sys
import time

from agent.base.text import printable
from agent.base.units import SECOND
from agent.profile.figures import percent
from agent.recording.facts import Batch, Header, Tally
from agent.recording.modules import Module

_ERASE_LINE = "\r\x1b[K"
_REDRAWN_EVERY = 0.2
_LONG = 0.5  # seconds


class StatusLine:
    """A sink. Away from a terminal, or when `hidden`, it writes nothing."""

    def __init__(self, header: Header, hidden: bool = False) -> None:
        self._name = printable(header.name) + (" (simulated)" if header.simulated else "")
        self._shown = not hidden and sys.stderr.isatty()
        self._tally = Tally()
        self._samples = self._idle_samples = 0
        self._drawn = 0.0

    def add_module(self, module: Module) -> None:
        pass

    def add_facts(self, kind: str, value: object) -> None:
        pass

    def add(self, batch: Batch) -> None:
        if not self._shown:
            return
        idle = sum(sample.idle for sample in batch.samples)
        self._idle_samples += idle
        self._samples += len(batch.samples) - idle
        self._tally += batch.tally
        if time.monotonic() - self._drawn >= _REDRAWN_EVERY:
            self._drawn = time.monotonic()
            _draw(self._text())

    def erase(self) -> None:
        if self._shown:
            _draw("")

    def _text(self) -> str:
        tally = self._tally
        minutes, seconds = divmod(tally.duration // SECOND, 60)
        parts = [f"{self._name}  {minutes}:{seconds:02}", f"{self._samples:,} samples"]
        if tally.ticks:
            idle = self._idle_samples / max(self._samples + self._idle_samples, 1)
            parts += [f"{tally.rate:.0f} Hz", f"{percent(idle)} idle"]
            parts.append(f"paused {percent(tally.paused_share)}")
        return "  ".join([*parts, "^C ends"])


class ProgressLine:
    """Shows how far some work has come, once it turns out to be long."""

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._started = time.monotonic()
        self._shown = False

    def show(self, share: float) -> None:
        if sys.stderr.isatty() and time.monotonic() - self._started >= _LONG:
            self._shown = True
            _draw(f"{self._doing}: {share:.0%}")

    def close(self) -> None:
        if self._shown:
            _draw("")


def _draw(text: str) -> None:
    with contextlib.suppress(OSError):
        # A line that wraps cannot be erased. A serial console gives its width as 0.
        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        print(_ERASE_LINE + text[: width - 1], end="", file=sys.stderr, flush=True)
