"""Tells systemd, if it is listening, how the daemon is doing. See sd_notify(3)."""

import os
import socket
from contextlib import suppress

from agent.base.text import printable

_MAX_STATUS_LENGTH = 500
_TIMEOUT_SECONDS = 5


class Notifier:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._status = ""

    def ready(self) -> None:
        self._send("READY=1")

    def reloading(self) -> None:
        self._send("RELOADING=1")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def alive(self) -> None:
        self._send("WATCHDOG=1")

    def status(self, line: str) -> None:
        if line != self._status:
            self._status = line
            self._send(f"STATUS={printable(line)[:_MAX_STATUS_LENGTH]}")

    def _send(self, message: str) -> None:
        if self._address:
            # If systemd is not listening, that is no reason to stop profiling.
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(_TIMEOUT_SECONDS)
                channel.sendto(message.encode(), self._address)
