"""Answers one request."""

import io
import re
import socket
import socketserver
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs

from agent.base.errors import AgentError
from agent.base.text import printable
from agent.base.units import SECOND
from agent.service.pulls import NotProfiledError, Pulls
from agent.service.web.access import Access
from agent.service.web.metrics import CONTENT_TYPE, Metrics

LONGEST_REQUEST = 8192
LONGEST_SECONDS = 300
# A scraper asks for all guests at once.
MOST_PULLS = 128

_DEFAULT_SECONDS = "30"
_PAGES = "/metrics and /debug/pprof/profile?domain=NAME&seconds=N"
_LINGER_SECONDS = 0.2
_EXTRA_HEADERS = {
    HTTPStatus.UNAUTHORIZED: ("WWW-Authenticate", 'Bearer realm="unikprof"'),
    HTTPStatus.METHOD_NOT_ALLOWED: ("Allow", "GET"),
    HTTPStatus.TOO_MANY_REQUESTS: ("Retry-After", "10"),
}


class Site:
    """What all requests share."""

    def __init__(self, metrics: Metrics, pulls: Pulls) -> None:
        self.metrics = metrics
        self.pulls = pulls
        self.pull_slots = threading.BoundedSemaphore(MOST_PULLS)
        self.rendering = threading.Lock()
        """One answer is built at a time, which bounds memory and leaves guardians their turn."""


class _Refusal(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Handler(BaseHTTPRequestHandler):
    timeout = 5.0
    """For the whole request to arrive, and for the whole answer to leave."""

    def __init__(
        self,
        connection: socket.socket,
        client: Any,
        server: socketserver.BaseServer,
        access: Access,
        site: Site,
    ) -> None:
        self._access = access
        self._site = site
        super().__init__(connection, client, server)

    def handle(self) -> None:
        """The base class would take 6 MB of headers, and wait anew for each byte."""
        head = self._read_head()
        self.rfile.close()
        self.rfile = io.BytesIO(head)
        self.request_version, self.requestline, self.command = "HTTP/1.0", "", ""
        if len(head) > LONGEST_REQUEST:
            status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
            self._say(status, f"a request may have at most {LONGEST_REQUEST} bytes")
            # Closing with its bytes unread would reset the connection, and lose the answer.
            time.sleep(_LINGER_SECONDS)
        else:
            self.handle_one_request()

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        try:
            self._check_client()
            if path == "/metrics":
                with self._site.rendering:
                    text = self._site.metrics.render()
                self._answer(HTTPStatus.OK, CONTENT_TYPE, text)
            elif path == "/debug/pprof/profile":
                self._answer(HTTPStatus.OK, "application/octet-stream", self._profile(query))
            else:
                status = HTTPStatus.OK if path == "/" else HTTPStatus.NOT_FOUND
                self._say(status, f"unikprof serves {_PAGES}")
        except _Refusal as refusal:
            self._say(refusal.status, str(refusal))

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """The base class's complaints, without the request's own words."""
        self.request_version = "HTTP/1.0"
        status = HTTPStatus(code)
        if status is HTTPStatus.NOT_IMPLEMENTED:
            status = HTTPStatus.METHOD_NOT_ALLOWED
        self._say(status, status.phrase)

    def version_string(self) -> str:
        return "unikprof"

    def log_message(self, format: str, *args: Any) -> None:
        """A request may hold a token, so none is logged."""

    def _read_head(self) -> bytes:
        head, deadline = b"", time.monotonic() + self.timeout
        while not re.search(rb"\n\r?\n", head) and len(head) <= LONGEST_REQUEST:
            self.connection.settimeout(max(deadline - time.monotonic(), 0))
            if not (part := self.connection.recv(LONGEST_REQUEST + 1 - len(head))):
                raise ConnectionResetError
            head += part
        self.connection.settimeout(self.timeout)
        return head

    def _check_client(self) -> None:
        hosts, reached_at = self.headers.get_all("Host", []), self.connection.getsockname()[0]
        if len(hosts) != 1 or not self._access.knows_host(hosts[0], reached_at):
            raise _Refusal(HTTPStatus.FORBIDDEN, "this Host is not among `allowed_hosts`")
        if not self._access.admits(self.headers.get("Authorization", "")):
            raise _Refusal(HTTPStatus.UNAUTHORIZED, "send the token as Authorization: Bearer TOKEN")

    def _profile(self, query: str) -> bytes:
        from agent.formats import pprof
        from agent.profile.load import load_profile

        domain, seconds = _read_query(query)
        if not self._site.pull_slots.acquire(blocking=False):
            raise _Refusal(HTTPStatus.TOO_MANY_REQUESTS, f"{MOST_PULLS} profiles are under way")
        try:
            recording = self._site.pulls.submit(domain, seconds * SECOND).recording()
            with self._site.rendering:
                return pprof.encode(load_profile([io.BytesIO(recording)]))
        except NotProfiledError as error:
            raise _Refusal(HTTPStatus.NOT_FOUND, str(error)) from error
        except AgentError as error:
            raise _Refusal(HTTPStatus.SERVICE_UNAVAILABLE, str(error)) from error
        finally:
            self._site.pull_slots.release()

    def _say(self, status: HTTPStatus, message: str) -> None:
        self._answer(status, "text/plain; charset=utf-8", f"{printable(message)}\n".encode())

    def _answer(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        # With this, `go tool pprof` shows its user the text of a refusal.
        self.send_header("X-Go-Pprof", "1")
        if status in _EXTRA_HEADERS:
            self.send_header(*_EXTRA_HEADERS[status])
        self.end_headers()
        self.wfile.write(body)


def _read_query(query: str) -> tuple[str, int]:
    fields = parse_qs(query)
    domains, seconds = fields.get("domain", []), fields.get("seconds", [_DEFAULT_SECONDS])[-1]
    if len(domains) != 1:
        raise _Refusal(HTTPStatus.BAD_REQUEST, "name one guest, with ?domain=NAME")
    if not re.fullmatch(r"[0-9]{1,9}", seconds) or not 1 <= int(seconds) <= LONGEST_SECONDS:
        message = f"seconds must be a whole number from 1 to {LONGEST_SECONDS}"
        raise _Refusal(HTTPStatus.BAD_REQUEST, message)
    return domains[0], int(seconds)
