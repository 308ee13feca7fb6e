"""The windows that are still to be sent, as hard links in a folder beside them.

A link costs no room while its window is stored, outlives a restart, and keeps the data for as long
as the server would take it, whatever retention does. Its name ends in how many of the window's
parts have been sent.
"""

import os
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from agent.recording import layout
from agent.recording.layout import Place
from agent.units import SECOND

# Pyroscope refuses a profile that is older, or that is further ahead of its clock.
OLDEST = 3600 * SECOND
FURTHEST_AHEAD = 600 * SECOND

_EXPIRE_EVERY = 10 * SECOND


@dataclass
class Letter:
    place: Place
    started: int
    sent: int = 0
    held: bool = False
    """The server turned us away. It is not offered again until something has changed."""

    @property
    def name(self) -> str:
        return f"{self.place.folder}+{self.place.file}+{self.sent}"


class Outbox:
    """The main loop fills and expires it, while a pusher's thread empties it."""

    def __init__(self, directory: Path) -> None:
        self.expired = 0
        self.posted = threading.Event()
        self.sending = threading.Lock()
        """Held by a pusher during a request, so that its successor does not repeat it."""
        self._folder = directory / "outbox"
        self._letters: dict[Place, Letter] = {}
        self._reserved: set[Place] = set()
        self._expired_at = 0

    def __len__(self) -> int:
        return len(self._letters)

    def resume(self) -> None:
        """Take over what an earlier daemon left."""
        for path in sorted(self._folder.glob("*+*+*")):
            folder, file, sent = path.name.split("+", 2)
            if layout.label_of(folder, file) and sent.isdecimal():
                self._letters[Place(folder, file)] = _letter(Place(folder, file), int(sent))

    def reserve(self, place: Place, window: Path) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        os.link(window, self.path(_letter(place)))
        self._reserved.add(place)

    def post(self, place: Place) -> None:
        if place in self._reserved:
            self._reserved.remove(place)
            self._letters[place] = _letter(place)
            self.posted.set()

    def cancel(self, place: Place) -> None:
        self._reserved.discard(place)
        self.remove(_letter(place))

    def letters(self) -> list[Letter]:
        """In about the order of their age."""
        return list(self._letters.values())

    def path(self, letter: Letter) -> Path:
        return self._folder / letter.name

    def advance(self, letter: Letter, sent: int) -> None:
        """If this cannot be noted, the worst that can follow is a repeated part."""
        with suppress(OSError):
            self.path(letter).rename(self.path(replace(letter, sent=sent)))
            letter.sent = sent

    def remove(self, letter: Letter) -> None:
        self._letters.pop(letter.place, None)
        with suppress(OSError):
            self.path(letter).unlink()

    def expire(self, now: int) -> None:
        if abs(now - self._expired_at) < _EXPIRE_EVERY:
            return
        self._expired_at = now
        for letter in self.letters():
            if now - letter.started > OLDEST:
                self.remove(letter)
                self.expired += 1


def _letter(place: Place, sent: int = 0) -> Letter:
    label = layout.label_of(*place)
    assert label
    return Letter(place, label.started, sent)
