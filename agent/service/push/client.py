"""Makes one request of Pyroscope's push API, and says whether to repeat it."""

import base64
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from http import HTTPStatus
from http.client import HTTPException
from typing import NamedTuple

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError, InvalidHeader, LocationParseError

from agent import __version__
from agent.service.config.secrets import read_secret
from agent.service.config.settings import ConfigError, PushSettings

PATH = "/push.v1.PusherService/Push"

_TIMEOUT_SECONDS = 10
# A large request gets more time, by this measure.
_SLOWEST_BYTES_PER_SECOND = 50_000
_MAX_RESPONSE_BYTES = 64 << 10
_TRANSIENT = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_INVALID = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)


class Result(Enum):
    """The values are those of the metric's `result` label."""

    OK = "ok"
    RETRY = "retry"
    """The server is down or busy."""
    REJECTED = "rejected"
    """It will never take this profile."""
    REFUSED = "refused"
    """It will take no profile: the credentials or the address are wrong."""


class Outcome(NamedTuple):
    result: Result
    reason: str = ""
    retry_after: float = 0


class Client:
    def __init__(self, settings: PushSettings) -> None:
        self._settings = settings
        try:
            url = urllib3.util.parse_url(settings.url.removesuffix(PATH) + PATH)
        except LocationParseError as error:
            raise ConfigError("push.url: its host is not a valid name. Check it") from error
        self._path = url.request_uri
        try:
            secure = url.scheme == "https"
            context = ssl.create_default_context(cafile=settings.ca_file) if secure else None
        except OSError as error:
            raise ConfigError(
                f"push.ca_file: cannot read certificates from {settings.ca_file}: {error.strerror}"
            ) from error
        # Not a pool, which would hide the socket that the deadline needs.
        host = (url.host or "").strip("[]")
        self._connection = (
            HTTPSConnection(host, url.port, timeout=_TIMEOUT_SECONDS, ssl_context=context)
            if context
            else HTTPConnection(host, url.port, timeout=_TIMEOUT_SECONDS)
        )

    def send(self, body: bytes) -> Outcome:
        try:
            credentials = self._credentials()
        except ConfigError as error:
            return Outcome(Result.RETRY, str(error))
        try:
            response, text = self._exchange(body, self._headers(credentials))
        except (HTTPError, HTTPException, OSError) as error:
            self._connection.close()
            return Outcome(Result.RETRY, _describe(error))
        for secret in credentials[1:]:
            text = text.replace(secret, "[secret]")
        return _classify(response, text)

    def close(self) -> None:
        self._connection.close()

    def _exchange(
        self, body: bytes, headers: dict[str, str]
    ) -> tuple[urllib3.BaseHTTPResponse, str]:
        connection = self._connection
        if not connection.is_connected:
            connection.close()
            connection.connect()
        with _deadline(connection.sock, _TIMEOUT_SECONDS + len(body) / _SLOWEST_BYTES_PER_SECOND):
            # A server may answer and close before it has read the body.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(
                    "POST", self._path, body, headers, preload_content=False, decode_content=False
                )
            response, content = connection.getresponse(), None
            # The status has been given, so a body that is cut or endless changes nothing.
            with suppress(HTTPError):
                content = response.read(_MAX_RESPONSE_BYTES)
        if content is None or not response.closed:
            response.close()
            connection.close()
        return response, (content or b"").decode(errors="replace")

    def _credentials(self) -> tuple[str, ...]:
        """The scheme, then each form of the secret. It is read each time, so it can rotate."""
        settings = self._settings
        if settings.token_file:
            return "Bearer", read_secret(settings.token_file, "push.token_file")
        if settings.password_file:
            password = read_secret(settings.password_file, "push.password_file")
            return (
                "Basic",
                base64.b64encode(f"{settings.username}:{password}".encode()).decode(),
                password,
            )
        return ()

    def _headers(self, credentials: tuple[str, ...]) -> dict[str, str]:
        headers = {
            "Content-Type": "application/json",
            "Connect-Protocol-Version": "1",
            "User-Agent": f"unikprof/{__version__}",
            "Authorization": " ".join(credentials[:2]),
            "X-Scope-OrgID": self._settings.tenant,
        }
        return {name: value for name, value in headers.items() if value}


@contextmanager
def _deadline(connected: socket.socket, seconds: float) -> Iterator[None]:
    """A socket's own timeout starts again with each byte, so a slow server could stay for ever."""
    expired = threading.Event()

    def cut_off() -> None:
        expired.set()
        # An SSLSocket's own method would take the TLS state from under the reading thread.
        with suppress(OSError):
            socket.socket.shutdown(connected, socket.SHUT_RDWR)

    timer = threading.Timer(seconds, cut_off)
    timer.daemon = True
    timer.start()
    try:
        yield
    except (HTTPError, HTTPException, OSError) as error:
        if expired.is_set():
            raise TimeoutError from error
        raise
    finally:
        timer.cancel()


def _classify(response: urllib3.BaseHTTPResponse, text: str) -> Outcome:
    status = response.status
    if status < HTTPStatus.MULTIPLE_CHOICES:
        return Outcome(Result.OK)
    if status in _INVALID:
        return Outcome(Result.REJECTED, f"status {status}: {text[:300]}")
    if status not in _TRANSIENT and status < HTTPStatus.INTERNAL_SERVER_ERROR:
        return Outcome(Result.REFUSED, f"status {status}. Check the url, tenant and credentials")
    try:
        wait = urllib3.Retry().get_retry_after(response) or 0
    except (InvalidHeader, ValueError, OverflowError):
        wait = 0
    return Outcome(Result.RETRY, f"status {status}", wait)


def _describe(error: Exception) -> str:
    """urllib3's own text has addresses in memory, and may quote what the server sent."""
    cause = error if isinstance(error, OSError) else error.__cause__ or error.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({cause.verify_message}). Check push.ca_file"
    if isinstance(cause, OSError):
        return cause.strerror or ("timed out" if isinstance(cause, TimeoutError) else "cut off")
    return type(error).__name__
