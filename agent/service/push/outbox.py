"""The windows that are still to be sent, as hard links in a folder beside them.

A link costs no room while its window is stored, outlives a restart, and keeps the data for as long
as the server would take it, whatever retention does. Its name ends in how many of the window's
parts have been sent.
"""

import os
import shutil
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from agent.base.units import SECOND
from agent.recording import window_paths
from agent.recording.window_paths import Label, Place

# Pyroscope refuses a profile that is older, or that is further ahead of its clock.
OLDEST = 3600 * SECOND
FURTHEST_AHEAD = 600 * SECOND

_FOLDER = "outbox"
_EXPIRE_EVERY = 10 * SECOND


@dataclass
class Letter:
    folder: Path
    place: Place
    label: Label
    sent: int = 0
    held: bool = False
    """The server turned us away. It is not offered again until something has changed."""

    @property
    def path(self) -> Path:
        return self.folder / f"{self.place.folder}+{self.place.file}+{self.sent}"


class Outbox:
    """The main loop fills, moves and expires it, while a pusher's thread empties it."""

    def __init__(self, directory: Path) -> None:
        self.expired = 0
        self.posted = threading.Event()
        self.sending = threading.Lock()
        """Held by a pusher for all its life, so that its successor repeats no request."""
        self.folder = directory / _FOLDER
        self._paths = threading.Lock()
        self._letters: dict[Place, Letter] = {}
        self._reserved: dict[Place, Letter] = {}
        self._expired_at = 0

    def __len__(self) -> int:
        return len(self._letters)

    def resume(self) -> None:
        """Take over what an earlier daemon left."""
        for path in sorted(self.folder.glob("*+*+*")):
            hour, file, sent = path.name.split("+", 2)
            if (label := window_paths.label_of(hour, file)) and sent.isdecimal():
                place = Place(hour, file)
                self._letters.setdefault(place, Letter(self.folder, place, label, int(sent)))

    def move_to(self, directory: Path) -> None:
        """A window for which there is no room there is sent from where it is."""
        self.folder = directory / _FOLDER
        with self._paths:
            for letter in self.letters():
                if letter.folder != self.folder:
                    _move(letter, self.folder)
        self.resume()

    def reserve(self, place: Place, window: Path) -> None:
        label = window_paths.label_of(*place)
        assert label
        letter = Letter(self.folder, place, label)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        os.link(window, letter.path)
        self._reserved[place] = letter

    def post(self, place: Place) -> None:
        if letter := self._reserved.pop(place, None):
            self._letters[place] = letter
            self.posted.set()

    def cancel(self, place: Place) -> None:
        if letter := self._reserved.pop(place, None):
            self.remove(letter)

    def letters(self) -> list[Letter]:
        """In about the order of their age."""
        return list(self._letters.values())

    def open(self, letter: Letter) -> BinaryIO:
        with self._paths:
            return letter.path.open("rb")

    def advance(self, letter: Letter, sent: int) -> None:
        """If this cannot be noted, the worst that can follow is a repeated part."""
        with self._paths, suppress(OSError):
            letter.path.rename(replace(letter, sent=sent).path)
            letter.sent = sent

    def remove(self, letter: Letter) -> None:
        with self._paths, suppress(OSError):
            letter.path.unlink()
        self._letters.pop(letter.place, None)

    def expire(self, now: int) -> None:
        if abs(now - self._expired_at) < _EXPIRE_EVERY:
            return
        self._expired_at = now
        for letter in self.letters():
            if now - letter.label.started > OLDEST:
                self.remove(letter)
                self.expired += 1


def _move(letter: Letter, folder: Path) -> None:
    target = replace(letter, folder=folder).path
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        shutil.move(letter.path, target)
        letter.folder = folder
    except OSError:
        # Between file systems a move is a copy, and half of one would pass for a window.
        with suppress(OSError):
            target.unlink()
