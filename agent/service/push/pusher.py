"""Empties the outbox, in a thread that sampling never waits for."""

import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Callable

from agent.base.units import SECOND
from agent.profile.await_stacks import with_stacks
from agent.profile.figures import counted
from agent.profile.load import load_profile
from agent.service.config.settings import PushSettings
from agent.service.push.client import Client, Outcome, Result
from agent.service.push.outbox import MAX_AGE, MAX_CLOCK_SKEW, Outbox, PendingWindow
from agent.service.push.parts import Part, parts_of
from agent.service.systemd.journal import OngoingWarning

log = logging.getLogger(__name__)

FIRST_BACKOFF = 0.5
_MAX_BACKOFF = 300.0
# The last retry comes this long before a window expires. Expiry cuts no wait shorter than this.
_EXPIRY_MARGIN_SECONDS = 10.0
# After an outage, a guest that is skipped must be tried again before its oldest windows expire.
_MAX_WINDOWS_WHILE_SKIPPING = 100
_BYTES_PER_SECOND = 3_500_000
_IDLE_SECONDS = 5.0
_SHUTDOWN_SECONDS = 2.0
_UNDELIVERED = (Result.RETRY, Result.REFUSED)


class Pusher:
    """`results` counts requests by their `Result`. `now` gives the Unix time."""

    def __init__(
        self, settings: PushSettings, outbox: Outbox, results: Counter[str], now: Callable[[], int]
    ) -> None:
        self.warning = OngoingWarning(log)
        self._rejections = OngoingWarning(log)
        self._settings = settings
        self._client = Client(settings)
        self._outbox = outbox
        self._results = results
        self._now = now
        self._backoff = FIRST_BACKOFF
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="pusher", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        """Give the last windows a moment to go out, unless the server is known to be down."""
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        while self._outbox and not self.warning.message and time.monotonic() < deadline:
            time.sleep(0.02)
        self.close()
        self._thread.join(_SHUTDOWN_SECONDS)
        if self._outbox:
            waiting = counted(len(self._outbox), "window")
            log.warning("Left %s in %s, to push at the next start", waiting, self._outbox.folder)

    def close(self) -> None:
        """Does not wait for a request that is under way."""
        self._stopping.set()
        self._outbox.wakeup.set()

    def _run(self) -> None:
        with self._outbox.sender_lock:
            # Only now, since the pusher before this one may have been refused as it ended.
            self._release_held()
            while not self._stopping.is_set():
                self._outbox.wakeup.clear()
                if due := self._due():
                    self._send_round(due)
                elif not self._stopping.is_set():
                    self._outbox.wakeup.wait(_IDLE_SECONDS)
        self._client.close()

    def _due(self) -> list[PendingWindow]:
        return [window for window in self._outbox.pending() if self._is_due(window)]

    def _is_due(self, window: PendingWindow) -> bool:
        return not window.held and -MAX_CLOCK_SKEW < self._outbox.age(window, self._now()) < MAX_AGE

    def _send_round(self, windows: list[PendingWindow]) -> None:
        """A guest whose window fails is skipped for the rest of the round, to hold up no other.

        A server that is at its limit of series, for one, answers 429 only for new guests.
        """
        skipped: set[str | None] = set()
        delivered = 0
        for window in windows:
            if self._stopping.is_set() or delivered == _MAX_WINDOWS_WHILE_SKIPPING:
                return
            if window.info.name in skipped or not self._is_due(window):
                continue
            if self._deliver(window):
                if skipped:
                    delivered += 1
            else:
                skipped.add(window.info.name)

    def _deliver(self, window: PendingWindow) -> bool:
        """Returns whether the window has left the outbox."""
        try:
            with self._outbox.open(window) as stream:
                profile = with_stacks(load_profile([stream]), self._settings.await_stacks)
                parts = parts_of(profile, self._settings.labels)
        except FileNotFoundError:
            parts = []
        except OSError as error:
            self.warning.report(f"Cannot read the windows to push: {error.strerror}")
            self._stopping.wait(_IDLE_SECONDS)
            return False
        except Exception as error:
            self._results["unusable"] += 1
            log.warning("Cannot push %s: %s", window.window_path.file, error)
            parts = []
        for number in range(window.parts_sent, len(parts)):
            if self._stopping.is_set() or self._send(parts[number]) in _UNDELIVERED:
                return False
            self._outbox.mark_sent(window, number + 1)
        self._outbox.remove(window)
        return True

    def _send(self, part: Part) -> Result:
        """Returns once the next request may be made."""
        outcome = self._client.send(part.body)
        self._results[outcome.result.value] += 1
        self._note_outcome(outcome)
        failed = outcome.result is Result.RETRY
        self._stopping.wait(
            self._next_backoff(outcome) if failed else part.size / _BYTES_PER_SECOND
        )
        return outcome.result

    def _note_outcome(self, outcome: Outcome) -> None:
        url = self._settings.url
        if outcome.result is Result.OK:
            self._backoff = FIRST_BACKOFF
            if self.warning.message:
                self._release_held()
            self.warning.clear(f"Pushing to {url} works again")
        elif outcome.result is Result.REJECTED:
            self._rejections.report(f"{url} rejected a window, with {outcome.reason}")
        else:
            self.warning.report(f"Cannot push to {url}: {outcome.reason}. Windows wait for an hour")
        if outcome.result is Result.REFUSED:
            # The next new window tests whether the cause has been fixed.
            for window in self._outbox.pending():
                window.held = True

    def _next_backoff(self, outcome: Outcome) -> float:
        now = self._now()
        age = max((self._outbox.age(window, now) for window in self._due()), default=0)
        left = (MAX_AGE - age) / SECOND
        wait = min(
            self._backoff * random.uniform(0.9, 1.1),
            max(left - _EXPIRY_MARGIN_SECONDS, _EXPIRY_MARGIN_SECONDS),
        )
        self._backoff = min(2 * self._backoff, _MAX_BACKOFF)
        return max(wait, min(outcome.retry_after, _MAX_BACKOFF))

    def _release_held(self) -> None:
        for window in self._outbox.pending():
            window.held = False
