"""Follows the named guests as they start, reboot, are renamed, leave and die."""

import gc
import logging
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field

from agent.base.errors import AgentError
from agent.base.units import MILLISECOND, SECOND
from agent.capture.source import Source
from agent.service.config.settings import GuestSettings, Settings
from agent.service.guest import Guest, Storage
from agent.service.systemd.journal import OngoingWarning
from agent.service.totals import Totals
from agent.targets.image_options import ImageOptions
from agent.targets.xen.host import Host
from agent.targets.xen.subject import DomainSubject
from hypercall.domains import Domain, get_domain, list_domains
from hypercall.errors import XenError
from symbolize.errors import ImageError

log = logging.getLogger(__name__)

_WATCHES = ("@introduceDomain", "@releaseDomain")
# No watch tells of a rename, as at the end of a migration, or of a guest's first unpause.
_SCAN_EVERY = 5 * SECOND
_SCANS_AFTER_EVENT_FOR = 30 * SECOND
_FIRST_RETRY, _LAST_RETRY = SECOND, 60 * SECOND
# Xen's figure steps back a little after it was read just as a vCPU was descheduled.
_CPU_TIME_JITTER = MILLISECOND
_EXPECTED = (AgentError, ImageError, XenError, OSError)


@dataclass
class _Entry:
    """A named domain. It is being prepared, or profiled, or is waiting for another try."""

    domain: Domain
    settings: GuestSettings
    preparing: Future[DomainSubject] | None = None
    guest: Guest | None = None
    tried: int = 0
    retry_at: int = 0
    retry_delay: int = _FIRST_RETRY
    warning: OngoingWarning = field(default_factory=lambda: OngoingWarning(log))

    @property
    def has_ended(self) -> bool:
        return self.guest is not None and self.guest.capture.ending is not None

    def is_ending(self, domain: Domain | None) -> bool:
        """The source will notice too. Stopping it now could restart xenoprof a second time."""
        return self.guest is not None and (domain is None or domain.ended)

    def is_same_as(self, domain: Domain | None) -> bool:
        """Ids are used again, and a reboot keeps the UUID, but CPU time starts from nothing."""
        old = self.domain
        return (
            domain is not None
            and not domain.ended
            and (domain.uuid, domain.name) == (old.uuid, old.name)
            and domain.cpu_time >= old.cpu_time - _CPU_TIME_JITTER
        )


class DomainWatcher:
    def __init__(
        self, host: Host, settings: Settings, source: Source, totals: Totals, storage: Storage
    ) -> None:
        self.source = source
        self._host = host
        self._xen = host.xen
        self._settings = settings
        self._totals = totals
        self._storage = storage
        self._entries: dict[int, _Entry] = {}
        # Reading a large image takes seconds, and a 32-bit guest is waited for.
        self._executor = host.runner.executor(2)
        self._scan_at = self._last_event = 0
        self._has_garbage = self._reconfigured = False
        for path in _WATCHES:
            self._xen.transport.watch_store(path)

    @property
    def guests(self) -> list[Guest]:
        return [entry.guest for entry in self._entries.values() if entry.guest]

    @property
    def failing(self) -> list[str]:
        """The names of the guests that should be profiled, and cannot be."""
        return [e.domain.name for e in self._entries.values() if e.warning.message and not e.guest]

    def configure(self, settings: Settings, source: Source) -> None:
        """Guests whose source and image stay the same are sampled without a break."""
        self._settings = settings
        outdated = []
        for entry in self._entries.values():
            old, entry.settings = entry.settings, settings.for_guest(entry.domain.name)
            same = source is self.source and entry.settings.code == old.code
            # Whoever reloads may have put right what was wrong with a guest's files.
            healthy = entry.guest and not entry.guest.subject.notes
            if entry.guest and healthy and same and settings.wants(entry.domain.name):
                entry.guest.settings = entry.settings
            else:
                outdated.append(entry)
        self._forget(outdated)
        self.source = source
        self._scan_at, self._reconfigured = 0, True

    def update(self) -> None:
        now = self._xen.transport.now()
        if self._has_garbage:
            # An image refers to itself, and would keep its file and its tables for a long time.
            gc.collect()
            self._has_garbage = False
        self._stop([e for e in self._entries.values() if e.has_ended])
        if self._xen.transport.store_events():
            self._scan_at, self._last_event = 0, now
        if now >= self._scan_at:
            self._scan(now)
        for entry in self._entries.values():
            if not (entry.guest or entry.preparing) and now >= entry.retry_at:
                entry.tried = now
                job = (self._host, entry.domain, entry.settings)
                entry.preparing = self._executor.submit(_prepare, *job)
        self._start([e for e in self._entries.values() if e.preparing and e.preparing.done()])
        present = [entry.domain.name for entry in self._entries.values()]
        self._totals.update(present, {guest.domain.name for guest in self.guests}, now)

    def close(self) -> None:
        self._forget(list(self._entries.values()))
        self._executor.shutdown(cancel_futures=True)

    def _scan(self, now: int) -> None:
        domains = {domain.id: domain for domain in list_domains(self._xen) if domain.id}
        pairs = ((entry, domains.get(entry.domain.id)) for entry in self._entries.values())
        self._forget(
            [e for e, domain in pairs if not (e.is_same_as(domain) or e.is_ending(domain))]
        )
        self._scan_at = now + _SCAN_EVERY
        if self._reconfigured:
            self._reconfigured = False
            # A misspelt name would otherwise come to light when its profile is needed.
            if unmatched := self._settings.unmatched([d.name for d in domains.values()]):
                log.info("No guest is named %s yet", " or ".join(f"'{n}'" for n in unmatched))
        for domain in domains.values():
            if domain.ended or not self._settings.wants(domain.name):
                continue
            if domain.id in self._entries:
                self._entries[domain.id].domain = domain
            elif domain.cpu_time and domain.name:
                self._entries[domain.id] = _Entry(domain, self._settings.for_guest(domain.name))
            elif now - self._last_event < _SCANS_AFTER_EVENT_FOR:
                self._scan_at = 0

    def _start(self, entries: list[_Entry]) -> None:
        captures = []
        for entry in entries:
            assert entry.preparing
            prepared, entry.preparing = entry.preparing, None
            try:
                subject, totals = prepared.result(), self._totals.of(entry.domain.name)
                entry.guest = Guest(subject, self.source, entry.settings, totals, self._storage)
            except Exception as error:
                self._retry_later(entry, error)
                continue
            captures.append(entry.guest.capture)
            for note in subject.notes:
                log.warning("%s: %s", entry.guest, note)
        self.source.start(captures)

    def _forget(self, entries: list[_Entry]) -> None:
        self._stop(entries)
        for entry in entries:
            if entry.preparing:
                entry.preparing.cancel()
                self._has_garbage = True
            del self._entries[entry.domain.id]

    def _stop(self, entries: Iterable[_Entry]) -> None:
        leaving = {entry.guest: entry for entry in entries if entry.guest}
        if not leaving:
            return
        self.source.stop([guest.capture for guest in leaving])
        self._has_garbage = True
        for guest, entry in leaving.items():
            entry.guest = None
            guest.close()
            ending, failure = guest.capture.ending, guest.capture.failure
            if failure:
                self._retry_later(entry, failure)
            else:
                log.info("Stopped profiling %s%s", guest, f": {ending}" if ending else "")
        self._scan_at = 0

    def _retry_later(self, entry: _Entry, error: BaseException) -> None:
        domain, now = entry.domain, self._xen.transport.now()
        if now - entry.tried > _LAST_RETRY:
            entry.retry_delay, entry.warning = _FIRST_RETRY, OngoingWarning(log)
        self._has_garbage = True
        entry.retry_at = now + entry.retry_delay
        entry.retry_delay = min(2 * entry.retry_delay, _LAST_RETRY)
        # Anything may fail on a domain that is going away.
        if entry.is_same_as(get_domain(self._xen, domain.id)):
            self._totals.of(domain.name).failures += 1
            why = str(error) if isinstance(error, _EXPECTED) else repr(error)
            entry.warning.report(f"Cannot profile '{domain.name}' (domain {domain.id}): {why}")


def _prepare(host: Host, domain: Domain, settings: GuestSettings) -> DomainSubject:
    """Files are read afresh for each domain, since a reboot often brings a new build."""
    options = ImageOptions(settings.elf, settings.debug_dirs, settings.symbols, settings.sysroot)
    try:
        return DomainSubject(host, domain, options)
    except (AgentError, ImageError, OSError) as error:
        if not (settings.elf or settings.symbols):
            raise
        # Nobody is there to put it right, and the toolstack's file is checked in the same way.
        options = ImageOptions(None, settings.debug_dirs, sysroot=settings.sysroot)
        subject = DomainSubject(host, domain, options)
        subject.notes = (f"The configured elf or symbols were not used: {error}", *subject.notes)
        return subject
