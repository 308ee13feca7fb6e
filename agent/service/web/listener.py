"""cheroot on one address, with limits on how many clients it serves and for how long."""

import io
import os
import select
import socket
import ssl
import threading
import time
from contextlib import closing, suppress
from typing import Any

from cheroot import server, wsgi

from agent.base.errors import AgentError
from agent.service.config.values import Address
from agent.service.web.access import Access
from agent.service.web.app import HAS_HUNG_UP, Application

MAX_CONNECTIONS = 256
MAX_REQUEST_BYTES = 8192
# For each of the TLS handshake, the whole request and the response.
TIMEOUT_SECONDS = 5.0

_LINGER_SECONDS = 0.2


class _DeadlineStream(socket.SocketIO):
    """cheroot's own timeout starts again with each byte, so a slow client could stay for ever."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection, "rwb")
        self._connection = connection
        self._deadline = time.monotonic() + TIMEOUT_SECONDS

    def readinto(self, buffer: Any) -> int:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._connection.settimeout(left)
        return self._connection.recv_into(buffer)

    def write(self, data: Any) -> int:
        self._connection.settimeout(TIMEOUT_SECONDS)
        self._connection.sendall(data)
        return len(data)


class _Request(server.HTTPRequest):
    def simple_response(self, status: str, msg: str = "") -> None:
        """Adjusts the errors that cheroot answers by itself."""
        code = status[:3]
        if code in ("413", "414"):
            message = f"a request may have at most {MAX_REQUEST_BYTES} bytes\n"
            super().simple_response("431 Request Header Fields Too Large", message)
            # Closing with its bytes unread would reset the connection, and lose the response.
            time.sleep(_LINGER_SECONDS)
        elif code == "500":
            # The application catches its own failures, so this one is the request parser's.
            super().simple_response("400 Bad Request", "Bad Request\n")
        elif code != "408":
            super().simple_response(status, msg)


class _Connection(server.HTTPConnection):
    RequestHandlerClass = _Request

    def serve(self, tls: ssl.SSLContext | None) -> None:
        # cheroot's TLS adapter shakes hands in the accepting thread, where one client blocks all.
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.wfile = _DeadlineStream(self.socket)
        self.rfile = io.BufferedReader(self.wfile)
        self.communicate()  # type: ignore[no-untyped-call]

    def has_hung_up(self) -> bool:
        """Reads nothing, so it works under TLS and from any thread."""
        poll = select.poll()
        poll.register(self.socket, select.POLLRDHUP)
        return bool(poll.poll(0))


class _Gateway(wsgi.Gateway_10):
    def __init__(self, req: _Request) -> None:
        super().__init__(req)
        self.env["SERVER_ADDR"] = req.conn.socket.getsockname()[0]
        self.env[HAS_HUNG_UP] = req.conn.has_hung_up


class Listener(wsgi.Server):
    """Serves from its creation until `stop`. `access` may be replaced at any time."""

    ConnectionClass = _Connection
    protocol = "HTTP/1.0"
    keep_alive_conn_limit = 0
    max_request_header_size = MAX_REQUEST_BYTES
    # No connection is kept alive, so there is nothing to poll for.
    expiration_interval = 3600

    def __init__(self, address: Address, access: Access, application: Application) -> None:
        self.access = access
        super().__init__(
            address,
            lambda *arguments: application(self.access, *arguments),
            server_name="unikprof",
            request_queue_size=MAX_CONNECTIONS,
        )
        self.clients: set[_Connection] = set()
        self.gateway, self.timeout, self.numthreads = _Gateway, TIMEOUT_SECONDS, 0
        # With this inherited, cheroot would take descriptor 3 in place of the address.
        os.environ.pop("LISTEN_PID", None)
        self.prepare()
        self.address = Address(self.socket.getsockname()[:2])
        threading.Thread(target=self.serve, name="web", daemon=True).start()

    def bind(self, family: int, type: int, proto: int = 0) -> socket.socket:
        """`prepare` would bury an OSError's cause in a longer text."""
        try:
            return super().bind(family, type, proto)
        except OSError as error:
            raise AgentError(
                f"listen: cannot listen on {self.bind_addr}: {error.strerror}. Try another address"
            ) from error

    @staticmethod
    def bind_socket(socket_: socket.socket, bind_addr: Any) -> socket.socket:
        """cheroot omits this option for port 0, but a failed reload must get its port back."""
        socket_.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        socket_.bind(bind_addr)
        return socket_

    def process_conn(self, conn: Any) -> None:
        """Each client gets a thread. A pool would have to keep one idle for every possible pull."""
        if len(self.clients) < MAX_CONNECTIONS:
            self.clients.add(conn)
            # The system may have no thread to give.
            with suppress(RuntimeError):
                threading.Thread(target=self._serve_client, args=[conn], daemon=True).start()
                return
            self.clients.discard(conn)
        busy = _Request(self, conn)
        busy.status = b"503 Service Unavailable"  # type: ignore[assignment]
        busy.outheaders = [(b"Retry-After", b"1"), (b"Content-Length", b"0")]
        with closing(conn):
            busy.send_headers()

    def stop(self) -> None:
        """Requests that are under way go on."""
        # This wakes the thread that is waiting for a client.
        self.socket.shutdown(socket.SHUT_RDWR)
        super().stop()

    def error_log(self, msg: str = "", level: int = 0, traceback: bool = False) -> None:
        """Clients cause these. They must not be able to fill the log, or to put a token in it."""

    def _serve_client(self, conn: _Connection) -> None:
        try:
            with suppress(OSError), closing(conn):
                conn.serve(self.access.tls)
        finally:
            self.clients.discard(conn)
