"""Tells how old a window is, whatever was done to the system's clock since it was written."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from agent.base.units import SECOND
from agent.recording import window_paths

log = logging.getLogger(__name__)

_FILE = "clock.json"
# A smaller step passes for time, and so does a restart that is as quick.
_TOLERANCE = 60 * SECOND
_SAVE_INTERVAL = 30 * SECOND
_MAX_SPANS = 100


class _Span(NamedTuple):
    """Dates between which the clock ran evenly."""

    first: int
    last: int
    offset: int
    """Turns its dates into steady time."""

    def distance(self, date: int) -> int:
        return max(self.first - date, date - self.last, _TOLERANCE)


class Timeline:
    """Steady time is the date with the clock's steps taken out. It is saved beside the windows.

    Time while no daemon ran is taken out too, since nothing tells it from a step.
    """

    def __init__(self, directory: Path) -> None:
        self._file = directory / _FILE
        self._observed: int | None = None
        self._save_at = 0
        try:
            self._spans = msgspec.json.decode(self._file.read_bytes(), type=list[_Span])
        except (OSError, msgspec.DecodeError):
            newest = _newest_window(directory)
            self._spans = [] if newest is None else [_Span(newest, newest, 0)]

    def steady(self, date: int) -> int:
        """A date that the clock has passed twice counts as the later time. For any thread."""
        nearest = min(self._spans, key=lambda span: span.distance(date), default=None)
        return date + nearest.offset if nearest else date

    def observe(self, date: int, monotonic: int) -> bool:
        """Take in a reading of both clocks. Returns whether the date has stepped."""
        latest, *earlier = self._spans or [_Span(date, date, 0)]
        elapsed = 0 if self._observed is None else monotonic - self._observed
        step = date - (latest.last + elapsed)
        stepped = abs(step) > _TOLERANCE
        if stepped:
            self._log_step(step)
            earlier = [latest, *earlier][:_MAX_SPANS]
            latest = _Span(date, date, latest.offset - step)
        self._spans = [latest._replace(last=date), *earlier]
        self._observed = monotonic
        if stepped or monotonic >= self._save_at:
            self._save_at = monotonic + _SAVE_INTERVAL
            self._save()
        return stepped

    def _log_step(self, step: int) -> None:
        amount = f"{abs(step) // SECOND:,} s"
        if self._observed is None and step > 0:
            log.info("The daemon last ran %s ago by the clock. No window has aged since", amount)
        else:
            way = "forward" if step > 0 else "back"
            log.warning("The clock was set %s by %s. Windows keep their true age", way, amount)

    def _save(self) -> None:
        """After a failure, the next daemon takes more time for a step, and keeps windows longer."""
        draft = self._file.with_suffix(".tmp")
        with suppress(OSError):
            draft.write_bytes(msgspec.json.encode(self._spans))
            draft.replace(self._file)


def _newest_window(directory: Path) -> int | None:
    for folder in sorted(directory.glob("*Z"), reverse=True):
        with suppress(OSError):
            infos = [window_paths.info_of(folder.name, file.name) for file in folder.iterdir()]
            if starts := [info.started for info in infos if info]:
                return max(starts)
    return None
