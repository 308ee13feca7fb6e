"""The daemon's main loop, and what a reload changes."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from agent.base.errors import AgentError
from agent.base.units import MILLISECOND
from agent.capture.source import Source
from agent.capture.timer import TimerSource
from agent.profile.figures import counted
from agent.service.config.settings import ConfigError, Settings
from agent.service.guest import Storage
from agent.service.last_directories import LastDirectories
from agent.service.pulls import NotProfiledError, Pulls
from agent.service.store import Store
from agent.service.systemd.notify import Notifier
from agent.service.totals import Totals
from agent.service.watcher import DomainWatcher
from agent.targets.xen.host import Host
from hypercall.errors import XenError
from symbolize.errors import ImageError

if TYPE_CHECKING:
    from agent.service.push.pusher import Pusher
    from agent.service.web.server import WebServer

log = logging.getLogger(__name__)

# Half the cost of a batch is fixed, and a kill must not lose more than a second.
_TURN = 500 * MILLISECOND
# A guardian replaces a silent sampler well within this time, unless it is stuck itself.
_STUCK_SECONDS = 12


class Daemon:
    """Call `turn` again and again, and then `close`."""

    def __init__(
        self, host: Host, settings: Settings, last_directories: LastDirectories | None = None
    ) -> None:
        self.settings = settings
        self._last_directories = last_directories
        self.totals = Totals()
        self.notifier = Notifier()
        self.web: WebServer | None = None
        self._host = host
        self._pulls = Pulls()
        self._pusher: Pusher | None = None
        self._refused_reload = False
        source = self._new_source(settings)
        self.storage = Storage(Store(settings.directory), settings.window)
        self.watcher = DomainWatcher(host, settings, source, self.totals, self.storage)
        try:
            for directory in last_directories.read() if last_directories else ():
                self.storage.store.adopt_outbox(directory)
            self._apply(settings)
        except BaseException:
            self.close()
            raise

    def turn(self) -> None:
        """Let the guests be sampled for a moment, and deal with all that came of it."""
        self.watcher.update()
        self._assign_pulls()
        self.notifier.status(self._status())
        self._host.runner.wait(min(_TURN, self.settings.window))
        if not self.storage.store.holds_directory():
            # The rest of each open window would go into a file that nobody can find.
            self._end_windows()
        self.watcher.source.collect()
        now = self._host.runner.clock.now()
        self.storage.store.prune(self._date(), now, self.settings.keep, self.settings.max_size)
        if time.monotonic() - self.watcher.source.last_heard() < _STUCK_SECONDS:
            self.notifier.alive()

    def reload(self, read: Callable[[], Settings]) -> None:
        """If anything in the new settings cannot be had, none of them takes effect."""
        self.notifier.reloading()
        try:
            self._apply(read())
        except (AgentError, ImageError, XenError, OSError) as error:
            log.error("Not reloaded, so the running settings stay: %s", error)
            self._refused_reload = True
        else:
            log.info("Reloaded")
            self._refused_reload = False
        self.totals.reloads["refused" if self._refused_reload else "ok"] += 1
        self.notifier.ready()

    def close(self) -> None:
        """The guests come first. What has not been pushed waits for the next start."""
        self.watcher.close()
        for pull in self._pulls.arrived():
            pull.refuse(AgentError("the daemon is stopping"))
        if self.web:
            self.web.close()
        if self._pusher:
            self._pusher.finish()
        self.storage.store.close()

    def _apply(self, new: Settings) -> None:
        old, store = self.settings, self.storage.store
        same_source = (new.events, new.period, new.xen_syms) == (
            old.events,
            old.period,
            old.xen_syms,
        )
        source = self.watcher.source
        if not same_source:
            # New events can be tried only while the old ones are not using xenoprof.
            source.suspend()
            source = self._new_source(new)
        with ExitStack() as undo:
            if new.directory.resolve() != store.directory.resolve():
                store = Store(new.directory)
                undo.callback(store.close)
            pusher = self._new_pusher(new)
            self._listen(new)
            undo.pop_all()
        self.settings = new
        self.watcher.configure(new, source)
        self._store_in(store, new)
        if self._pusher:
            self._pusher.close()
        self._pusher = pusher
        if pusher:
            pusher.start()
        if not new.domains:
            log.warning("Nothing is profiled, since `domains` names no guest")

    def _store_in(self, store: Store, new: Settings) -> None:
        old = self.storage.store
        if (store, new.window, bool(new.push)) != (old, self.storage.window, old.pushing):
            self._end_windows()
        if store is not old:
            store.take_over(old)
        self.storage.store, self.storage.window = store, new.window
        store.pushing = bool(new.push)
        store.retention.restart_sweep()
        if self._last_directories:
            self._last_directories.write(store.outbox_directories())

    def _end_windows(self) -> None:
        for guest in self.watcher.guests:
            guest.end_window()

    def _date(self) -> int:
        clock = self._host.runner.clock
        return clock.unix_time(clock.now())

    def _new_source(self, settings: Settings) -> Source:
        if not settings.events:
            return TimerSource(self._host.runner)
        from agent.capture.events import EventSource
        from agent.targets.xen.counters.events import parse_events
        from agent.targets.xen.counters.overflows import XenoprofInUseError
        from agent.targets.xen.counters.plan import make_plan
        from agent.targets.xen.hypervisor import xen_module

        events = parse_events(settings.events, settings.period)
        try:
            hypervisor = xen_module(self._host, settings.xen_syms)
        except (ImageError, OSError) as error:
            raise ConfigError(f"xen_syms: {error}") from error
        try:
            plan = make_plan(self._host, (), events, addresses=True)
        except XenoprofInUseError:
            # It will pass, and systemd does not restart us after a fault in the configuration.
            raise
        except AgentError as error:
            raise ConfigError(f"events: {error}") from error
        return EventSource(self._host, plan, hypervisor, self._count_event_restart)

    def _count_event_restart(self) -> None:
        self.totals.event_restarts += 1

    def _new_pusher(self, settings: Settings) -> "Pusher | None":
        if not settings.push:
            return None
        from agent.service.push.pusher import Pusher

        outbox = self.storage.store.outbox
        return Pusher(settings.push, outbox, self.totals.pushes, self._date)

    def _listen(self, settings: Settings) -> None:
        if not (settings.listen or self.web):
            return
        from agent.service.web.metrics import Metrics
        from agent.service.web.server import WebServer

        metrics = Metrics(self.totals, self.storage, self._host.simulated)
        web = self.web or WebServer(metrics, self._pulls)
        web.configure(settings)
        self.web = web

    def _assign_pulls(self) -> None:
        for pull in self._pulls.arrived():
            guests = [guest for guest in self.watcher.guests if guest.capture.origin is not None]
            found = [guest for guest in guests if str(guest.domain.id) == pull.domain] or [
                guest for guest in guests if guest.domain.name == pull.domain
            ]
            if found:
                found[0].serve(pull)
            else:
                names = ", ".join(guest.domain.name for guest in guests) or "none"
                pull.refuse(
                    NotProfiledError(f"that domain is not being profiled. These are: {names}")
                )

    def _status(self) -> str:
        guests = self.watcher.guests
        slowed = [g.domain.name for g in guests if 0 < g.totals.rate < g.settings.freq]
        parts = [
            f"Profiling {counted(len(guests), 'guest')}",
            slowed and f"slowed by the budget: {', '.join(slowed)}",
            self.watcher.failing and f"cannot profile: {', '.join(self.watcher.failing)}",
            self.storage.store.warning.message and "cannot write windows",
            self._pusher and self._pusher.warning.message and "cannot push",
            self._refused_reload and "the last reload was refused",
        ]
        return "; ".join(str(part) for part in parts if part)
