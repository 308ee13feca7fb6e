"""The WSGI application: /metrics and /debug/pprof/profile."""

import io
import logging
import re
import threading
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import parse_qs
from wsgiref.types import StartResponse, WSGIEnvironment

from agent.base.errors import AgentError
from agent.base.text import printable
from agent.base.units import SECOND
from agent.service.pulls import NotProfiledError, Pull, Pulls
from agent.service.web.access import Access
from agent.service.web.metrics import CONTENT_TYPE, Metrics

log = logging.getLogger(__name__)

MAX_SECONDS = 300
# A scraper asks for all guests at once.
MAX_PULLS = 128
# In the environment: a function that says whether the client has closed its connection.
HAS_HUNG_UP = "unikprof.has_hung_up"

_DEFAULT_SECONDS = "30"
_PAGES = "/metrics and /debug/pprof/profile?domain=NAME&seconds=N"
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    # With this, `go tool pprof` shows its user the text of an error.
    "X-Go-Pprof": "1",
}
_STATUS_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": 'Bearer realm="unikprof"'},
    HTTPStatus.METHOD_NOT_ALLOWED: {"Allow": "GET"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "10"},
}


class _Response(NamedTuple):
    status: HTTPStatus
    content_type: str
    body: bytes


class Application:
    """It outlives reloads, so each call is given the access rules that are in force."""

    def __init__(self, metrics: Metrics, pulls: Pulls) -> None:
        self._metrics = metrics
        self._pulls = pulls
        self._under_way: dict[Pull, Callable[[], bool]] = {}
        self._under_way_lock = threading.Lock()
        self._rendering = threading.Lock()
        """One body is built at a time, which bounds memory and leaves guardians their turn."""

    def __call__(
        self, access: Access, environ: WSGIEnvironment, start_response: StartResponse
    ) -> list[bytes]:
        try:
            status, content_type, body = self._route(access, environ)
        except Exception:
            log.exception("A request failed")
            status, content_type, body = _text(HTTPStatus.INTERNAL_SERVER_ERROR, "see the log")
        headers = {"Content-Type": content_type, "Content-Length": str(len(body))}
        headers |= _HEADERS | _STATUS_HEADERS.get(status, {})
        start_response(f"{status.value} {status.phrase}", list(headers.items()))
        return [body]

    def _route(self, access: Access, environ: WSGIEnvironment) -> _Response:
        if environ["REQUEST_METHOD"] != "GET":
            return _text(HTTPStatus.METHOD_NOT_ALLOWED, "Method Not Allowed")
        if not access.allows_host(environ.get("HTTP_HOST", ""), environ["SERVER_ADDR"]):
            return _text(HTTPStatus.FORBIDDEN, "this Host is not among `allowed_hosts`")
        if not access.authorizes(environ.get("HTTP_AUTHORIZATION", "")):
            return _text(HTTPStatus.UNAUTHORIZED, "send the token as Authorization: Bearer TOKEN")
        path = environ["PATH_INFO"]
        if path == "/metrics":
            with self._rendering:
                return _Response(HTTPStatus.OK, CONTENT_TYPE, self._metrics.render())
        if path == "/debug/pprof/profile":
            return self._profile(parse_qs(environ["QUERY_STRING"]), environ[HAS_HUNG_UP])
        status = HTTPStatus.OK if path == "/" else HTTPStatus.NOT_FOUND
        return _text(status, f"unikprof serves {_PAGES}")

    def _profile(self, query: dict[str, list[str]], has_hung_up: Callable[[], bool]) -> _Response:
        from agent.formats import pprof
        from agent.profile.await_stacks import with_stacks
        from agent.profile.load import load_profile

        domains, seconds = query.get("domain", []), query.get("seconds", [_DEFAULT_SECONDS])[-1]
        if len(domains) != 1:
            return _text(HTTPStatus.BAD_REQUEST, "name one guest, with ?domain=NAME")
        if not re.fullmatch(r"[0-9]{1,9}", seconds) or not 1 <= int(seconds) <= MAX_SECONDS:
            message = f"seconds must be a whole number from 1 to {MAX_SECONDS}"
            return _text(HTTPStatus.BAD_REQUEST, message)
        if (awaited := query.get("await", ["0"])[-1]) not in ("0", "1"):
            return _text(HTTPStatus.BAD_REQUEST, "await must be 0 or 1")
        pull = self._start_pull(domains[0], int(seconds) * SECOND, has_hung_up)
        if not pull:
            return _text(HTTPStatus.TOO_MANY_REQUESTS, f"{MAX_PULLS} profiles are under way")
        try:
            recording = pull.recording()
            with self._rendering:
                profile = load_profile([io.BytesIO(recording)])
                body = pprof.encode(with_stacks(profile, awaited == "1"))
            return _Response(HTTPStatus.OK, "application/octet-stream", body)
        except NotProfiledError as error:
            return _text(HTTPStatus.NOT_FOUND, str(error))
        except AgentError as error:
            return _text(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        finally:
            with self._under_way_lock:
                self._under_way.pop(pull, None)

    def _start_pull(self, domain: str, length: int, has_hung_up: Callable[[], bool]) -> Pull | None:
        """A client that has hung up may still be reading, so it is served if there is room."""
        with self._under_way_lock:
            if len(self._under_way) >= MAX_PULLS:
                for pull in [pull for pull, hung_up in self._under_way.items() if hung_up()]:
                    pull.refuse(AgentError("the client hung up, and another needed its place"))
                    del self._under_way[pull]
            if len(self._under_way) >= MAX_PULLS:
                return None
            pull = self._pulls.submit(domain, length)
            self._under_way[pull] = has_hung_up
            return pull


def _text(status: HTTPStatus, message: str) -> _Response:
    return _Response(status, "text/plain; charset=utf-8", f"{printable(message)}\n".encode())
