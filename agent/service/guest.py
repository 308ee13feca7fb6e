"""The daemon's sink for one domain. It feeds windows, pulls and metrics, and sets the rate."""

import errno
import logging
from dataclasses import dataclass, replace
from typing import Any

from agent.base.errors import AgentError
from agent.base.text import printable
from agent.capture.source import Capture, Source
from agent.profile.figures import percent
from agent.recording.death import Death
from agent.recording.facts import Batch, Tally
from agent.recording.memory import MemoryReading
from agent.recording.modules import Module
from agent.recording.window_paths import WindowPath
from agent.service.budget import Budget
from agent.service.config.settings import GuestSettings
from agent.service.losses import Loss
from agent.service.pulls import Pull
from agent.service.store import Store
from agent.service.totals import GuestTotals
from agent.service.windows import Facts, Window, WindowStart, with_cache
from agent.targets.xen.subject import DomainSubject
from symbolize.errors import ImageError

log = logging.getLogger(__name__)

_LOGGED_FRAMES = 20
_LOWERED = "The overhead budget lowered the rate for some of this time. Weights allow for that."


@dataclass
class Storage:
    """Where windows go, and how long they are. A reload changes it for all guests at once."""

    store: Store
    window: int


class Guest:
    """Hand its `capture` to the source, and call `close` once that has been stopped."""

    def __init__(
        self,
        subject: DomainSubject,
        source: Source,
        settings: GuestSettings,
        totals: GuestTotals,
        storage: Storage,
    ) -> None:
        self.subject = subject
        self.domain = subject.domain
        self.settings = settings
        self.totals = totals
        self.death: Death | None = None
        self._header = source.header(subject, settings.freq)
        # The subject's own change if the guest boots Linux.
        self._source_notes = [note for note in self._header.notes if note not in subject.notes]
        self.capture = Capture(subject, self, self._header.frequency)
        totals.rate = self.capture.frequency
        self._unix_time = source.runner.clock.unix_time
        self._storage = storage
        self._budget = Budget(settings.freq, settings.budget)
        self._modules: list[Module] = []
        self._facts: list[tuple[str, object]] = []
        self._elapsed = 0
        self._announced = False
        self._logged_warnings = self._logged_restarts = 0
        self._path: WindowPath | None = None
        self._window: Window | None = None
        self._pulls: list[Pull] = []

    def __str__(self) -> str:
        return f"'{self.domain.name}' (domain {self.domain.id})"

    def add_module(self, module: Module) -> None:
        self._modules.append(with_cache(module))

    def add_facts(self, kind: str, value: Any) -> None:
        """They go into the same window as their batch."""
        if isinstance(value, MemoryReading):
            self.totals.memory = value
        elif isinstance(value, Death):
            self.death = value
        self._facts.append((kind, value))

    def add(self, batch: Batch) -> None:
        self._report_on_capture()
        if self.capture.frequency:
            self._set_rate(batch.tally)
        facts, self._facts = self._facts, []
        if not (batch.samples or batch.tally.duration or self.death):
            return
        self.totals.add(batch)
        self._store(batch, facts)
        self._pulls = [pull for pull in self._pulls if not pull.over.is_set()]
        for pull in self._pulls:
            pull.add(batch, facts)
        self._elapsed += batch.tally.duration

    def serve(self, pull: Pull) -> None:
        try:
            pull.open(self._window_start())
            self._pulls.append(pull)
        except ImageError as error:
            pull.refuse(AgentError(str(error)))

    def end_window(self) -> None:
        """The next batch starts a new one."""
        try:
            if self._window:
                self._window.finish()
                self.totals.windows += 1
                self._storage.store.report_success()
        except OSError as error:
            self._count_failure(error)
        finally:
            self._release()

    def close(self) -> None:
        self._report_restarts()
        self._report_death()
        self.totals.memory = None
        self.end_window()
        for pull in self._pulls:
            if not pull.over.is_set():
                pull.finish()

    def _report_on_capture(self) -> None:
        """Passes what the source has to say on to the log and the metrics."""
        capture = self.capture
        if not self._announced:
            self._announced = True
            if rate := capture.frequency:
                log.info("Profiling %s at %d Hz, with %s", self, rate, self.subject.module.path)
            else:
                log.info("Profiling %s on %s", self, ", ".join(self._header.events))
        if warnings := capture.warnings[self._logged_warnings :]:
            self._logged_warnings += len(warnings)
            log.warning("%s: %s", self, " ".join(warnings))
        self._report_restarts()
        self.totals.gap_time += capture.gap_time
        self.totals.counters.update(capture.counters)
        capture.gap_time = 0
        capture.counters.clear()

    def _report_death(self) -> None:
        if (death := self.death) and (death.cause or death.stack):
            frames = (death.backtrace or death.stack)[:_LOGGED_FRAMES]
            where = "raised in" if death.backtrace else "last stack"
            text = f"{death.words}; {where}: {' < '.join(line.function for line in frames)}"
            log.warning("%s %s", self, printable(text))

    def _report_restarts(self) -> None:
        if restarts := self.capture.restarts - self._logged_restarts:
            self._logged_restarts += restarts
            self.totals.restarts += restarts
            log.warning("The sampler of %s died or stalled, and was replaced", self)

    def _set_rate(self, tally: Tally) -> None:
        """Passes on a new rate, from the budget or a reload."""
        wanted, limit = self.settings.freq, self.settings.budget
        share = self._budget.review(tally)
        if (wanted, limit) != (self._budget.wanted, self._budget.limit):
            self._budget, share = Budget(wanted, limit), None
        old, new = self.capture.frequency, self._budget.rate
        self.capture.frequency = self.totals.rate = new
        if new < wanted:
            self.add_facts("note", _LOWERED)
        if limit and share and new < old:
            self.totals.rate_cuts += 1
            message = "%s was paused for %s of the time, over its budget of %g%%: lowering its rate"
            log.warning(message + " from %d to %d Hz", self, percent(share), limit * 100, old, new)
        elif new != old:
            log.info("The rate of %s goes from %d to %d Hz", self, old, new)

    def _window_start(self, notes: tuple[str, ...] = ()) -> WindowStart:
        header = replace(
            self._header,
            started=self._batch_start(),
            frequency=self.capture.frequency,
            notes=(*self.subject.notes, *self._source_notes, *notes),
        )
        return WindowStart(header, self._modules, self._elapsed)

    def _batch_start(self) -> int:
        assert self.capture.origin is not None
        return self._unix_time(self.capture.origin + self._elapsed)

    def _count_loss(self, batch: Batch, error: OSError) -> None:
        start = self._batch_start()
        loss = Loss(
            start, start + batch.tally.duration, len(batch.samples), error.errno or errno.EIO
        )
        self._storage.store.losses.add(self.domain.name, loss)
        self.totals.dropped_samples += len(batch.samples)

    def _store(self, batch: Batch, facts: Facts) -> None:
        try:
            if self._window is None:
                start = self._window_start(self._storage.store.losses.notes(self.domain.name))
                self._path, stream = self._storage.store.create(start.header)
                self._window = Window(stream, start, self._storage.window)
            self._window.add(batch, facts)
            self._storage.store.losses.clear(self.domain.name)
        except OSError as error:
            self._count_failure(error)
            self._count_loss(batch, error)
            self._release()
        except Exception:
            # The recorder was stopped halfway, so an end mark would claim too much.
            self._release()
            raise
        if self._window and self._window.full:
            self.end_window()

    def _count_failure(self, error: OSError) -> None:
        self.totals.write_errors += 1
        self._storage.store.report_failure(error)

    def _release(self) -> None:
        """A window that was cut short still opens, and is kept unless it has no whole batch."""
        if self._path:
            self._storage.store.release(
                self._path, bool(self._window and (self._window.duration or self.death))
            )
        self._path = self._window = None
