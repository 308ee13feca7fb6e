"""Listens, and bounds how many clients are served and for how long."""

import logging
import socket
import socketserver
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from agent.base.errors import AgentError
from agent.service.config.settings import Address, Settings
from agent.service.pulls import Pulls
from agent.service.web.access import Access
from agent.service.web.handler import Handler, Site
from agent.service.web.metrics import Metrics

log = logging.getLogger(__name__)

MOST_CONNECTIONS = 256

_BUSY = b"HTTP/1.0 503 Service Unavailable\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n"
_POLL_SECONDS = 0.2
_PARTING_SECONDS = 2.0


class WebServer:
    """It listens once `configure` has given it an address."""

    def __init__(self, metrics: Metrics, pulls: Pulls) -> None:
        self._site = Site(metrics, pulls)
        self._wanted: Address | None = None
        self._listener: _Listener | None = None

    @property
    def address(self) -> Address | None:
        """With the port that the kernel chose, if 0 was asked for."""
        return self._listener.address if self._listener else None

    def configure(self, settings: Settings) -> None:
        """On failure, things stay as they were. Requests that are under way are finished."""
        access = Access(settings)
        if self._listener and settings.listen == self._wanted:
            self._listener.access = access
            return
        # The old one goes first, since the new address may overlap it.
        old, self._listener = self._listener, None
        if old:
            old.stop()
        try:
            self._listener = settings.listen and _Listener(settings.listen, access, self._site)
        except OSError as error:
            with suppress(OSError):
                self._listener = old and _Listener(old.address, old.access, self._site)
            raise AgentError(
                f"listen: cannot listen on {settings.listen}: {error.strerror}. Try another address"
            ) from error
        self._wanted = settings.listen
        if self._listener:
            log.info("Listening on %s://%s", "https" if access.tls else "http", self.address)

    def close(self) -> None:
        if self._listener:
            self._listener.stop()
            deadline = time.monotonic() + _PARTING_SECONDS
            while self._listener.clients and time.monotonic() < deadline:
                time.sleep(0.02)


class _Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MOST_CONNECTIONS

    def __init__(self, address: Address, access: Access, site: Site) -> None:
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        super().__init__(address, socketserver.BaseRequestHandler)
        self.address = Address(*self.socket.getsockname()[:2])
        self.access = access
        self.clients: set[socket.socket] = set()
        self._site = site
        threading.Thread(
            target=self.serve_forever, args=[_POLL_SECONDS], name="web", daemon=True
        ).start()

    def stop(self) -> None:
        # This wakes the thread that is waiting for a client.
        self.socket.shutdown(socket.SHUT_RDWR)
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if len(self.clients) < MOST_CONNECTIONS:
            self.clients.add(request)
            return True
        with suppress(OSError):
            request.send(_BUSY, socket.MSG_DONTWAIT)
        return False

    def finish_request(self, request: Any, client_address: Any) -> None:
        access = self.access
        if access.tls:
            request.settimeout(Handler.timeout)
            request = access.tls.wrap_socket(request, server_side=True)
        try:
            Handler(request, client_address, self, access, self._site)
        finally:
            if access.tls:
                request.close()

    def shutdown_request(self, request: Any) -> None:
        super().shutdown_request(request)
        self.clients.discard(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up or dawdles is no news, and must not be able to fill the log."""
        if not isinstance(sys.exception(), OSError):
            log.exception("A request failed")
