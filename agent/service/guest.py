"""One domain that is being profiled: where its batches go, whatever their source."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent.base.errors import AgentError
from agent.recording.facts import Header
from agent.recording.modules import Module
from agent.recording.window_paths import Place
from agent.service.calendar import Calendar
from agent.service.config.settings import GuestSettings
from agent.service.figures import GuestFigures
from agent.service.pulls import Pull
from agent.service.store import Store
from agent.service.windows import Opening, Piece, Window, remembering
from agent.targets.xen.subject import DomainSubject
from symbolize.errors import ImageError


@dataclass
class Storage:
    """Where windows go, and how long they are. A reload changes it for all guests at once."""

    store: Store
    window: int
    calendar: Calendar


class Guest:
    """A feed calls `begin`, then `add` for each batch, and sets `ending` after the last."""

    def __init__(
        self,
        subject: DomainSubject,
        settings: GuestSettings,
        figures: GuestFigures,
        storage: Storage,
    ) -> None:
        self.subject = subject
        self.domain = subject.domain
        self.settings = settings
        self.figures = figures
        self.header: Header | None = None
        """What the next window starts with, but for its time."""
        self.position = 0
        """How far the batches reach, on the host's clock."""
        self.ending: str | None = None
        self.failure: Exception | None = None
        self._storage = storage
        self._modules: Sequence[Module] = ()
        self._place: Place | None = None
        self._window: Window | None = None
        self._pulls: list[Pull] = []

    def __str__(self) -> str:
        return f"'{self.domain.name}' (domain {self.domain.id})"

    def begin(self, header: Header, modules: Sequence[Module], origin: int) -> None:
        self.header, self.position = header, origin
        self._modules = [remembering(module) for module in modules]

    def add(self, piece: Piece) -> None:
        batch = piece.batch
        if not (batch.samples or batch.tally.duration or piece.facts):
            return
        self.figures.add(batch)
        self._store(piece)
        self._pulls = [pull for pull in self._pulls if not pull.over.is_set()]
        for pull in self._pulls:
            pull.add(piece)
        self.position += batch.tally.duration

    def serve(self, pull: Pull) -> None:
        try:
            pull.open(self._opening())
            self._pulls.append(pull)
        except ImageError as error:
            pull.refuse(AgentError(str(error)))

    def fail(self, error: Exception) -> None:
        self.failure, self.ending = error, ""

    def end_window(self) -> None:
        """The next batch starts a new one."""
        try:
            if self._window:
                self._window.finish()
                self.figures.windows += 1
                self._storage.store.succeeded()
        except OSError as error:
            self._count_failure(error)
        finally:
            self._release()

    def close(self) -> None:
        self.end_window()
        for pull in self._pulls:
            if not pull.over.is_set():
                pull.finish()

    def _opening(self) -> Opening:
        assert self.header
        started = self._storage.calendar.unix_time(self.position)
        return Opening(replace(self.header, started=started), self._modules, self.position)

    def _store(self, piece: Piece) -> None:
        try:
            if self._window is None:
                opening = self._opening()
                self._place, stream = self._storage.store.create(opening.header)
                self._window = Window(stream, opening, self._storage.window)
            self._window.add(piece)
        except OSError as error:
            self._count_failure(error)
            self.figures.dropped_samples += len(piece.batch.samples)
            self._release()
        except Exception:
            # The recorder was stopped halfway, so an end mark would claim too much.
            self._release()
            raise
        if self._window and self._window.full:
            self.end_window()

    def _count_failure(self, error: OSError) -> None:
        self.figures.write_errors += 1
        self._storage.store.failed(error)

    def _release(self) -> None:
        """A window that was cut short still opens, and is kept unless it has no whole batch."""
        if self._place:
            self._storage.store.release(self._place, bool(self._window and self._window.duration))
        self._place = self._window = None
