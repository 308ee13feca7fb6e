"""Empties the outbox, in a thread that sampling never waits for."""

import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Callable

from agent.base.units import SECOND
from agent.profile.figures import counted
from agent.profile.load import load_profile
from agent.service.config.settings import PushSettings
from agent.service.push.client import Answer, Client, Result
from agent.service.push.outbox import FURTHEST_AHEAD, OLDEST, Letter, Outbox
from agent.service.push.parts import Part, parts_of
from agent.service.systemd.journal import Trouble

log = logging.getLogger(__name__)

FIRST_WAIT = 0.5
_LONGEST_WAIT = 300.0
# A wait ends this many seconds before a window is too old to be sent, but is at least as long.
_LAST_CALL = 10.0
# After an outage, a guest that sits out must be back before its oldest windows expire.
_SIT_OUT_FOR_WINDOWS = 100
_BYTES_A_SECOND = 3_500_000
_IDLE_SECONDS = 5.0
_PARTING_SECONDS = 2.0
_NOT_TAKEN = (Result.RETRY, Result.REFUSED)


class Pusher:
    """`results` counts requests by their `Result`. `now` gives the Unix time."""

    def __init__(
        self, settings: PushSettings, outbox: Outbox, results: Counter[str], now: Callable[[], int]
    ) -> None:
        self.trouble = Trouble(log)
        self._rejections = Trouble(log)
        self._settings = settings
        self._client = Client(settings)
        self._outbox = outbox
        self._results = results
        self._now = now
        self._wait = FIRST_WAIT
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="pusher", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        """Give the last windows a moment to go out, unless the server is known to be away."""
        deadline = time.monotonic() + _PARTING_SECONDS
        while self._outbox and not self.trouble.message and time.monotonic() < deadline:
            time.sleep(0.02)
        self.close()
        self._thread.join(_PARTING_SECONDS)
        if self._outbox:
            waiting = counted(len(self._outbox), "window")
            log.warning("Left %s in %s, to push at the next start", waiting, self._outbox.folder)

    def close(self) -> None:
        """Does not wait for a request that is under way."""
        self._stopping.set()
        self._outbox.posted.set()

    def _run(self) -> None:
        with self._outbox.sending:
            # Only now, since the pusher before this one may have been refused as it ended.
            self._release_held()
            while not self._stopping.is_set():
                self._outbox.posted.clear()
                if due := self._due():
                    self._make_round(due)
                elif not self._stopping.is_set():
                    self._outbox.posted.wait(_IDLE_SECONDS)
        self._client.close()

    def _due(self) -> list[Letter]:
        return [letter for letter in self._outbox.letters() if self._is_due(letter)]

    def _is_due(self, letter: Letter) -> bool:
        return not letter.held and -FURTHEST_AHEAD < self._now() - letter.label.started < OLDEST

    def _make_round(self, letters: list[Letter]) -> None:
        """A guest whose window fails sits out the round, and so holds up no other.

        A server that is at its limit of series, for one, answers 429 only for new guests.
        """
        sitting_out: set[str | None] = set()
        delivered = 0
        for letter in letters:
            if self._stopping.is_set() or delivered == _SIT_OUT_FOR_WINDOWS:
                return
            if letter.label.name in sitting_out or not self._is_due(letter):
                continue
            if self._deliver(letter):
                delivered += bool(sitting_out)
            else:
                sitting_out.add(letter.label.name)

    def _deliver(self, letter: Letter) -> bool:
        """Returns whether we are done with it."""
        try:
            with self._outbox.open(letter) as stream:
                parts = parts_of(load_profile([stream]), self._settings.labels)
        except FileNotFoundError:
            parts = []
        except OSError as error:
            self.trouble.report(f"Cannot read the windows to push: {error.strerror}")
            self._stopping.wait(_IDLE_SECONDS)
            return False
        except Exception as error:
            self._results["unusable"] += 1
            log.warning("Cannot push %s: %s", letter.place.file, error)
            parts = []
        for number in range(letter.sent, len(parts)):
            if self._stopping.is_set() or self._send(parts[number]) in _NOT_TAKEN:
                return False
            self._outbox.advance(letter, number + 1)
        self._outbox.remove(letter)
        return True

    def _send(self, part: Part) -> Result:
        """Returns once the next request may be made."""
        answer = self._client.send(part.body)
        self._results[answer.result.value] += 1
        self._heed(answer)
        failed = answer.result is Result.RETRY
        self._stopping.wait(self._next_wait(answer) if failed else part.size / _BYTES_A_SECOND)
        return answer.result

    def _heed(self, answer: Answer) -> None:
        url = self._settings.url
        if answer.result is Result.OK:
            self._wait = FIRST_WAIT
            if self.trouble.message:
                self._release_held()
            self.trouble.clear(f"Pushing to {url} works again")
        elif answer.result is Result.REJECTED:
            self._rejections.report(f"{url} rejected a window, with {answer.reason}")
        else:
            self.trouble.report(f"Cannot push to {url}: {answer.reason}. Windows wait for an hour")
        if answer.result is Result.REFUSED:
            # None is offered again. The next new window finds out whether it has been put right.
            for letter in self._outbox.letters():
                letter.held = True

    def _next_wait(self, answer: Answer) -> float:
        now = self._now()
        oldest = min((letter.label.started for letter in self._due()), default=now)
        left = (oldest + OLDEST - now) / SECOND
        wait = min(self._wait * random.uniform(0.9, 1.1), max(left - _LAST_CALL, _LAST_CALL))
        self._wait = min(2 * self._wait, _LONGEST_WAIT)
        return max(wait, min(answer.retry_after, _LONGEST_WAIT))

    def _release_held(self) -> None:
        for letter in self._outbox.letters():
            letter.held = False
