"""Starts, moves and stops the listener as the settings change."""

import logging
import time
from contextlib import suppress

from agent.base.errors import AgentError
from agent.service.config.settings import Settings
from agent.service.config.values import Address
from agent.service.pulls import Pulls
from agent.service.web.access import Access
from agent.service.web.app import Application
from agent.service.web.listener import Listener
from agent.service.web.metrics import Metrics

log = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 2.0


class WebServer:
    """It listens once `configure` has given it an address."""

    def __init__(self, metrics: Metrics, pulls: Pulls) -> None:
        self._app = Application(metrics, pulls)
        self._configured: Address | None = None
        self._listener: Listener | None = None

    @property
    def address(self) -> Address | None:
        """With the port that the kernel chose, if 0 was asked for."""
        return self._listener.address if self._listener else None

    def configure(self, settings: Settings) -> None:
        """On failure, things stay as they were. Requests that are under way are finished."""
        access = Access(settings)
        if self._listener and settings.listen == self._configured:
            self._listener.access = access
            return
        # The old one goes first, since the new address may overlap it.
        old, self._listener = self._listener, None
        if old:
            old.stop()
        try:
            if settings.listen:
                self._listener = Listener(settings.listen, access, self._app)
                log.info("Listening on %s://%s", "https" if access.tls else "http", self.address)
        except (AgentError, OSError):
            if old:
                with suppress(AgentError, OSError):
                    self._listener = Listener(old.address, old.access, self._app)
            raise
        self._configured = settings.listen

    def close(self) -> None:
        if self._listener:
            self._listener.stop()
            deadline = time.monotonic() + _SHUTDOWN_SECONDS
            while self._listener.clients and time.monotonic() < deadline:
                time.sleep(0.02)
