"""The host's end of the command channel to dom0. dom0/server.py describes the messages."""

import base64
import json
import shlex
import signal
import socket
import subprocess
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress

from tests.lab.errors import LabError

TIMEOUT = 120.0
_STDIN_CHUNK = 1 << 16


class Channel:
    def __init__(self, connection: socket.socket, console_tail: Callable[[], str]) -> None:
        self._connection = connection
        self._console_tail = console_tail
        self._write_lock = threading.Lock()
        self._changed = threading.Condition()
        self._connected = True
        self._heard = False
        self._processes: dict[str, Process] = {}
        self._reader = threading.Thread(target=self._receive, daemon=True)
        self._reader.start()

    def start(self, argv: list[str], env: dict[str, str], cwd: str, fresh: bool) -> "Process":
        process = self._new_process(argv)
        self.send(process.job, "start", {"argv": argv, "env": env, "cwd": cwd, "fresh": fresh})
        process.wait_until(lambda: process.pid or process.failed, "start", TIMEOUT)
        if process.failed:
            raise LabError(f"cannot run {shlex.join(argv)} in dom0: {process.failed}")
        return process

    def await_boot(self, timeout: float) -> None:
        if not self.wait_for(lambda: self._heard, timeout):
            raise LabError(f"dom0 is not up after {timeout:g} s:\n{self._console_tail()}")

    def reset(self) -> None:
        """Kill all that was started through this channel, and wait for dom0 to confirm it."""
        self._request("reset")

    def reload(self) -> None:
        """Reset, and have dom0 import the product again."""
        self._request("reload")

    def close(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        self._connection.close()

    def send(self, job: str, kind: str, value: object) -> None:
        try:
            with self._write_lock:
                self._connection.sendall(b"\n%s\n" % json.dumps([job, kind, value]).encode())
        except OSError as error:
            raise self._lost() from error

    def wait_for(self, condition: Callable[[], object], timeout: float) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: condition() or not self._connected, timeout)
            if not condition() and not self._connected:
                raise self._lost()
            return bool(condition())

    def _request(self, kind: str) -> None:
        self._processes.clear()
        request = self._new_process(["dom0"])
        self.send(request.job, kind, None)
        request.wait_until(lambda: request.returncode is not None, "answer", TIMEOUT)

    def _lost(self) -> LabError:
        return LabError(f"the lab has stopped; its console ends:\n{self._console_tail()}")

    def _new_process(self, argv: list[str]) -> "Process":
        process = Process(self, argv)
        self._processes[process.job] = process
        return process

    def _receive(self) -> None:
        with suppress(ConnectionError), self._connection.makefile("rb") as lines:
            for line in lines:
                # An earlier client may have left part of a message, or answers to its own jobs.
                with suppress(ValueError, TypeError, KeyError), self._changed:
                    self._heard = True
                    self._changed.notify_all()
                    job, kind, value = json.loads(line)
                    self._processes[job].update(kind, value)
        with self._changed:
            self._connected = False
            self._changed.notify_all()


class Process:
    """A command in dom0, in a session of its own. `stdout` and `stderr` grow as it writes."""

    def __init__(self, channel: Channel, argv: list[str]) -> None:
        self._channel = channel
        self._open_streams = {"stdout", "stderr"}
        self.job = uuid.uuid4().hex
        self.argv = argv
        self.pid = 0
        self.failed = ""
        self.returncode: int | None = None
        self.stdout = bytearray()
        self.stderr = bytearray()

    def update(self, kind: str, value) -> None:
        if kind in ("stdout", "stderr"):
            getattr(self, kind).extend(base64.b64decode(value))
        elif kind == "closed":
            self._open_streams.remove(value)
        else:
            setattr(self, kind, value)

    @property
    def finished(self) -> bool:
        """Whether it has exited and all its output is here."""
        return self.returncode is not None and not self._open_streams

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), _STDIN_CHUNK):
            chunk = base64.b64encode(data[start : start + _STDIN_CHUNK])
            self._channel.send(self.job, "stdin", chunk.decode())

    def close_stdin(self) -> None:
        self._channel.send(self.job, "stdin", None)

    def send_signal(self, number: int, *, group: bool = False) -> None:
        """Signal the process, or its whole process group as a terminal would."""
        self._channel.send(self.job, "signal", {"number": number, "group": group})

    def wait(self, timeout: float = TIMEOUT) -> int:
        """Wait for the process alone. Its children may still hold its output open."""
        self.wait_until(lambda: self.returncode is not None, "exit", timeout)
        return self.returncode

    def wait_for_output(self, text: str, timeout: float = TIMEOUT) -> None:
        def seen() -> bool:
            return text.encode() in self.stdout or text.encode() in self.stderr

        self.wait_until(lambda: seen() or self.finished, f"print {text!r}", timeout)
        if not seen():
            raise self.error(f"exited with {self.returncode} and never printed {text!r}")

    def finish(
        self, timeout: float = TIMEOUT, *, check: bool = True, text: bool = True
    ) -> subprocess.CompletedProcess:
        """Close its input, then wait for its end and all its output. A timeout kills it."""
        self.close_stdin()
        if not self._channel.wait_for(lambda: self.finished, timeout):
            self.send_signal(signal.SIGKILL, group=True)
            raise self.error(f"did not finish within {timeout:g} s")
        if check and self.returncode:
            raise self.error(f"exited with {self.returncode}")
        convert = _text if text else bytes
        outputs = convert(self.stdout), convert(self.stderr)
        return subprocess.CompletedProcess(self.argv, self.returncode, *outputs)

    def wait_until(self, condition: Callable[[], object], goal: str, timeout: float) -> None:
        if not self._channel.wait_for(condition, timeout):
            raise self.error(f"did not {goal} within {timeout:g} s")

    def error(self, what: str) -> LabError:
        output = _text(self.stdout[-20_000:] + self.stderr[-20_000:])
        return LabError(f"{shlex.join(self.argv)} {what}\n{output}")


def _text(data: bytearray) -> str:
    return data.decode(errors="backslashreplace")
