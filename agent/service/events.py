"""Hardware events as the guests' source. Xen has one xenoprof for the whole host."""

import logging
import time
from collections.abc import Collection
from dataclasses import replace
from functools import reduce

from agent.base.errors import AgentError
from agent.recording.facts import Batch, Tally
from agent.recording.modules import Module
from agent.service.config.settings import ConfigError, Settings
from agent.service.figures import Figures
from agent.service.guest import Guest
from agent.service.windows import Piece
from agent.targets.xen.counters import sources
from agent.targets.xen.counters.counting import Counting, start_counting
from agent.targets.xen.counters.events import parse_events
from agent.targets.xen.counters.overflows import XenoprofInUseError
from agent.targets.xen.counters.plan import make_plan
from agent.targets.xen.counters.report import SIMULATED, Report
from hypercall.xen import Xen
from hypercall.xenoprof import MAX_DOMAINS
from symbolize.errors import ImageError

log = logging.getLogger(__name__)


class EventFeed:
    """xenoprof takes no change of guests while it runs, so each restarts it and leaves a gap."""

    def __init__(self, xen: Xen, settings: Settings, figures: Figures) -> None:
        self._xen = xen
        self._figures = figures
        events = parse_events(settings.events, settings.period)
        try:
            self._hypervisor = sources.xen_module(xen, settings.xen_syms)
        except (ImageError, OSError) as error:
            raise ConfigError(f"xen_syms: {error}") from error
        try:
            self._plan = make_plan(xen, (), events, addresses=True)
        except XenoprofInUseError:
            # It will pass, and systemd does not restart us after a fault in the configuration.
            raise
        except AgentError as error:
            raise ConfigError(f"events: {error}") from error
        self._guests: list[Guest] = []
        self._counting: Counting | None = None
        self._heard = 0.0

    def start(self, guests: Collection[Guest]) -> None:
        room = MAX_DOMAINS - len(self._guests)
        for guest in list(guests)[room:]:
            guest.fail(AgentError(f"xenoprof samples at most {MAX_DOMAINS} guests at once"))
        if newcomers := list(guests)[:room]:
            self.rest()
            self._guests += newcomers
        live = [guest for guest in self._guests if guest.ending is None]
        if self._counting or not live:
            return
        try:
            plan = replace(self._plan, domains=[guest.domain for guest in live])
            self._counting, self._heard = start_counting(self._xen, plan), time.monotonic()
            self._figures.event_restarts += any(guest.header for guest in live)
        except Exception as error:
            self._fail_all(error)

    def collect(self) -> None:
        try:
            reports = self._counting.take() if self._counting else []
        except Exception as error:
            self._fail_all(error)
            return
        if not reports:
            return
        self._heard, report = time.monotonic(), reduce(Report.extended, reports)
        for guest in self._guests:
            if guest.ending is None:
                self._deliver(guest, report)
        # The monitor has restarted xenoprof by itself, to let go of the dead.
        self._figures.event_restarts += bool(report.endings and report.gap)

    def stop(self, guests: Collection[Guest]) -> None:
        staying = [guest for guest in self._guests if guest not in guests]
        if not staying or any(not g.ending for g in self._guests if g in guests):
            self.rest()
        self._guests = staying

    def rest(self) -> None:
        if self._counting:
            try:
                self._counting.close()
            except Exception as error:
                self._fail_all(error)
            self.collect()
            self._counting = None

    def last_heard(self) -> float:
        return self._heard if self._counting else time.monotonic()

    def _deliver(self, guest: Guest, report: Report) -> None:
        try:
            if guest.header is None:
                self._begin(guest, report.start)
            self._remember_notes(guest, report)
            gap = report.gap + report.start - guest.position
            whole, sink = replace(report, start=guest.position, gap=gap), _Collector()
            sources.feed(sink, whole, guest.domain.id, self._plan.events, guest.position)
            guest.add(Piece(sink.batch, guest.position, sink.facts))
            guest.figures.gap_time += gap
            for figure, value in report.figures.items():
                if figure.domain == guest.domain.id:
                    label = SIMULATED if report.simulated else figure.label
                    guest.figures.counters[figure.name, figure.unit, label] += value
            guest.ending = report.endings.get(guest.domain.id)
        except Exception as error:
            guest.fail(error)

    def _begin(self, guest: Guest, start: int) -> None:
        events, sink = self._plan.events, _Collector()
        guest.subject.introduce(sink)
        sources.introduce_events(sink, events, self._hypervisor)
        header = sources.event_header(guest.subject, events)
        notes = [str(value) for kind, value in sink.facts if kind == "note"]
        guest.begin(replace(header, notes=(*header.notes, *notes)), sink.modules, start)
        guest.figures.rate = 0
        log.info("Profiling %s on %s", guest, ", ".join(header.events))

    def _remember_notes(self, guest: Guest, report: Report) -> None:
        """A report gives a note once, but it holds for every later window too."""
        assert guest.header
        if new := [note for note in report.notes if note not in guest.header.notes]:
            guest.header = replace(guest.header, notes=(*guest.header.notes, *new))
            log.warning("%s: %s", guest, " ".join(new))

    def _fail_all(self, error: Exception) -> None:
        for guest in self._guests:
            if guest.ending is None:
                guest.fail(error)


class _Collector:
    """A sink that keeps what it is given, for more than one window to use."""

    def __init__(self) -> None:
        self.modules: list[Module] = []
        self.batch = Batch([], Tally())
        self.facts: list[tuple[str, object]] = []

    def add_module(self, module: Module) -> None:
        self.modules.append(module)

    def add(self, batch: Batch) -> None:
        self.batch = batch

    def add_facts(self, kind: str, value: object) -> None:
        self.facts.append((kind, value))
