"""Hands requests for a profile from the web server's threads to the main loop, and back."""

import io
import threading
from collections import deque
from collections.abc import Iterator

from agent.base.errors import AgentError
from agent.base.units import SECOND
from agent.recording.facts import Batch
from agent.service.windows import Facts, Window, WindowStart

_LARGEST_RECORDING = 8 << 20
_GRACE_SECONDS = 15


class NotProfiledError(AgentError):
    """No guest that is being profiled has the name or id that was asked for."""


class Pull:
    """A window that goes to a client. It shares the guest's samples, so it adds no pause."""

    def __init__(self, domain: str, length: int) -> None:
        self.domain = domain
        self.over = threading.Event()
        self._length = length
        self._stream = io.BytesIO()
        self._window: Window | None = None
        self._error: AgentError | None = None

    def open(self, start: WindowStart) -> None:
        self._window = Window(self._stream, start, self._length)

    def add(self, batch: Batch, facts: Facts) -> None:
        assert self._window
        self._window.add(batch, facts)
        if self._window.full or self._stream.tell() > _LARGEST_RECORDING:
            self.finish()

    def finish(self) -> None:
        if self._window:
            self._window.finish()
        self.over.set()

    def refuse(self, error: AgentError) -> None:
        self._error = error
        self.over.set()

    def recording(self) -> bytes:
        """Waits for the main loop."""
        if not self.over.wait(self._length / SECOND + _GRACE_SECONDS):
            self.over.set()
            raise AgentError("sampling is not keeping up")
        if self._error:
            raise self._error
        if not self._window or not self._window.duration:
            raise AgentError("the guest ended before it was sampled")
        return self._stream.getvalue()


class Pulls:
    def __init__(self) -> None:
        self._waiting: deque[Pull] = deque()

    def submit(self, domain: str, length: int) -> Pull:
        self._waiting.append(pull := Pull(domain, length))
        return pull

    def arrived(self) -> Iterator[Pull]:
        while self._waiting:
            yield self._waiting.popleft()
