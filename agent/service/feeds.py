"""Where guests' batches come from. The timer gives each guest a sampler of its own."""

import logging
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Protocol

from agent.profile.figures import percent
from agent.sampling.samplers import GuardedSampling, Samplers, Sampling
from agent.service.budget import Budget
from agent.service.chores import executor_for
from agent.service.guest import Guest
from agent.service.windows import Piece
from agent.supervise.guardian import Guardian
from hypercall.xen import Xen

log = logging.getLogger(__name__)

_LOWERED = "The overhead budget lowered the rate for some of this time. Weights allow for that."
# A guardian replaces a silent sampler well within this time, unless it is stuck itself.
_STUCK_SECONDS = 12
_STOPPED_AT_ONCE = 32


class Feed(Protocol):
    """One guest's failure goes to its `fail`, and is never raised."""

    def start(self, guests: Collection[Guest]) -> None:
        """Called on every turn, with the guests that are new."""

    def collect(self) -> None:
        """Hand each guest what was sampled since the call before."""

    def stop(self, guests: Collection[Guest]) -> None:
        """Release these guests, and hand them their last batches."""

    def rest(self) -> None:
        """Let go of all that a host has only one of, until the next `start`."""

    def last_heard(self) -> float:
        """When the quietest sampler last made progress, by `time.monotonic`."""


def is_progressing(feed: Feed) -> bool:
    return time.monotonic() - feed.last_heard() < _STUCK_SECONDS


@dataclass
class _Timer:
    sampling: Sampling
    budget: Budget
    restarts: int = 0

    @property
    def guardian(self) -> Guardian | None:
        return self.sampling.guardian if isinstance(self.sampling, GuardedSampling) else None


class TimerFeed:
    def __init__(self, xen: Xen, samplers: Samplers) -> None:
        self._xen = xen
        self._samplers = samplers
        self._timers: dict[Guest, _Timer] = {}

    def start(self, guests: Collection[Guest]) -> None:
        for guest in guests:
            subject, settings = guest.subject, guest.settings
            try:
                header = subject.header(settings.freq)
                sampling = self._samplers.start(subject.open_target(), settings.freq)
            except Exception as error:
                guest.fail(error)
                continue
            self._timers[guest] = _Timer(sampling, Budget(settings.freq, settings.budget))
            guest.begin(header, [subject.module], sampling.origin)
            guest.figures.rate = settings.freq
            log.info("Profiling %s at %d Hz, with %s", guest, settings.freq, subject.module.path)

    def collect(self) -> None:
        for guest, timer in self._timers.items():
            self._take(guest, timer)

    def stop(self, guests: Collection[Guest]) -> None:
        timers = {guest: self._timers.pop(guest) for guest in guests if guest in self._timers}
        # Each sampler first finishes the work in hand, which takes some tenths of a second.
        with executor_for(self._xen, _STOPPED_AT_ONCE) as executor:
            stops = {guest: executor.submit(t.sampling.stop) for guest, t in timers.items()}
        for guest, timer in timers.items():
            if isinstance(error := stops[guest].exception(), Exception):
                guest.fail(error)
            self._take(guest, timer)

    def rest(self) -> None:
        """Timers share nothing."""

    def last_heard(self) -> float:
        guardians = (timer.guardian for timer in self._timers.values())
        return min((each.last_heard for each in guardians if each), default=time.monotonic())

    def _take(self, guest: Guest, timer: _Timer) -> None:
        if guest.ending is not None:
            return
        try:
            batch = timer.sampling.take()
            share = timer.budget.review(batch.tally)
            notes = [*_steer(guest, timer, share), *timer.sampling.take_notes()]
            guest.add(Piece(batch, timer.sampling.origin, [("note", note) for note in notes]))
            guest.ending = timer.sampling.ending
        except Exception as error:
            guest.fail(error)
        if timer.guardian and timer.guardian.restarts > timer.restarts:
            guest.figures.restarts += timer.guardian.restarts - timer.restarts
            timer.restarts = timer.guardian.restarts
            log.warning("The sampler of %s died or stalled, and was replaced", guest)


def _steer(guest: Guest, timer: _Timer, share: float | None) -> list[str]:
    """Pass on a new rate, from the budget or a reload. Returns what the window should say of it."""
    wanted, limit = guest.settings.freq, guest.settings.budget
    if (wanted, limit) != (timer.budget.wanted, timer.budget.limit):
        timer.budget, share = Budget(wanted, limit), None
    old, new = timer.sampling.frequency, timer.budget.rate
    if new == old:
        return []
    timer.sampling.frequency = guest.figures.rate = new
    assert guest.header
    notes = [_LOWERED] * (new < wanted)
    guest.header = replace(guest.header, frequency=new, notes=(*guest.subject.notes, *notes))
    if limit and share and new < old:
        guest.figures.rate_cuts += 1
        message = "%s was paused for %s of the time, over its budget of %g%%: lowering its rate "
        log.warning(message + "from %d to %d Hz", guest, percent(share), limit * 100, old, new)
    else:
        log.info("The rate of %s goes from %d to %d Hz", guest, old, new)
    return notes
