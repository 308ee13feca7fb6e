"""Counts the samples that could not be stored, until each guest's next window can tell of them.

A count is kept in the name of an empty file, which a full disk nearly always has room for.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agent.profile.figures import counted, date
from agent.service.timeline import Timeline

_FILE = re.compile(r"lost\+([0-9a-f]{16})\+(\d{1,19})\+(\d{1,19})\+(\d+)\+(\d{1,4})")


class Loss(NamedTuple):
    start: int
    end: int
    samples: int
    errno: int


class Losses:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._losses: dict[str, Loss] = {}
        self._files: dict[str, Path] = {}
        for path in directory.glob("lost+*"):
            if match := _FILE.fullmatch(path.name):
                self._losses[match[1]] = Loss(*map(int, match.groups()[1:]))
                self._files[match[1]] = path

    def add(self, name: str, loss: Loss) -> None:
        self._add(_key(name), loss)

    def notes(self, name: str) -> tuple[str, ...]:
        if not (loss := self._losses.get(_key(name))):
            return ()
        samples, when = counted(loss.samples, "sample"), f"{date(loss.start)} to {date(loss.end)}"
        reason = os.strerror(loss.errno)
        return (f"{samples} of '{name}', from {when}, could not be stored: {reason}.",)

    def clear(self, name: str) -> None:
        if self._losses:
            self._remove(_key(name))

    def take_over(self, old: "Losses") -> None:
        for key, loss in list(old._losses.items()):
            self._add(key, loss)
            old._remove(key)

    def expire(self, timeline: Timeline, cutoff: int) -> None:
        """A host may see endlessly many names."""
        for key, loss in list(self._losses.items()):
            if timeline.steady(loss.end) < cutoff:
                self._remove(key)

    def _add(self, key: str, loss: Loss) -> None:
        if earlier := self._losses.get(key):
            loss = loss._replace(start=earlier.start, samples=earlier.samples + loss.samples)
        self._losses[key] = loss
        path = self._directory / "+".join(map(str, ("lost", key, *loss)))
        with suppress(OSError):
            file = self._files.get(key, path)
            file.touch(0o600)
            self._files[key] = file.rename(path)

    def _remove(self, key: str) -> None:
        self._losses.pop(key, None)
        if file := self._files.pop(key, None):
            with suppress(OSError):
                file.unlink()


def _key(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]
