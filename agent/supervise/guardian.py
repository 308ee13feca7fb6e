"""Runs a worker in a child process, and undoes what it held if it dies or stalls.

The guardian is a thread of its own, so it never waits for naming, a disk or a pipe.
"""

import contextlib
import os
import signal
import socket
import threading
import time
import warnings
from collections import deque

from agent.base.errors import AgentError
from agent.supervise.child import LEASE, MESSAGE_HEADER, Message, serve
from agent.supervise.worker import Worker

# Enough that the child never waits for us, and few enough that it soon notices that we are gone.
_LEASES_AHEAD = 3
# A child that is silent this long is killed, which leaves time to free the guest within a second.
_STALL_SECONDS = 0.7
# Setting up and tearing down hold no guest, and may be slow.
_SET_UP_SECONDS = 10.0
_MAX_FAILED_STARTS = 20
# Past either backlog, the child gets no more leases and so misses ticks. Without the limit on time,
# a parent that cannot keep up would take longer over each batch than over the one before. It binds
# only after a late batch, so that one long delay, as for the first names, costs no ticks.
_BACKLOG_BYTES = 16 << 20
_BACKLOG_SECONDS = 10.0
_BACKLOG_POLL_SECONDS = 0.05

# Python 3.12 warns that such a child may deadlock. Ours are killed if they fall silent.
warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)


class Guardian:
    """Keeps one child at work until the work ends or `stop` is called."""

    def __init__(
        self, worker: Worker, frequency: int, finished: threading.Event | None = None
    ) -> None:
        """`finished` is set once `ending` is. For the rest, see `runner.Job`."""
        self.frequency = frequency
        self.ending: str | None = None
        self.restarts = 0
        self.last_heard = self._taken_at = time.monotonic()
        self._worker = worker
        self._finished = finished or threading.Event()
        self._slices: deque[bytes] = deque()
        self._received = self._taken = 0
        self._was_late = False
        self._failure: str | None = None
        self._stopping = False
        self._thread = threading.Thread(target=self._guard, name="guardian", daemon=True)
        self._thread.start()

    def take(self) -> list[bytes]:
        """The slices that have arrived. Once all are taken, raises if the work failed."""
        failure = self._failure
        slices = [self._slices.popleft() for _ in range(len(self._slices))]
        self._taken += sum(map(len, slices))
        self._was_late, self._taken_at = self._is_late(), time.monotonic()
        if failure and not slices:
            self._failure = None
            raise AgentError(failure)
        return slices

    @property
    def drained(self) -> bool:
        """Whether the work is over, and `take` has nothing more to return or raise."""
        return self.ending is not None and not self._slices and not self._failure

    def request_stop(self) -> None:
        self._stopping = True

    def stop(self) -> None:
        """End the work, and wait until the child is gone and all that it held is released."""
        self.request_stop()
        self._thread.join()

    def _guard(self) -> None:
        # The child inherits this, so no signal can reach it before it has left our process group.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        ending, failed_starts = None, 0
        try:
            while ending is None:
                before = self._received
                ending = self._run_child()
                failed_starts = failed_starts + 1 if self._received == before else 0
                if ending is None and self._stopping:
                    ending = ""
                elif ending is None and failed_starts == _MAX_FAILED_STARTS:
                    raise AgentError("the sampler keeps dying as it starts. See dmesg for why")
                self.restarts += ending is None
        except Exception as error:
            self._failure = str(error) or repr(error)
        finally:
            self.ending = ending or ""
            self._finished.set()

    def _run_child(self) -> str | None:
        """Returns why the work ended, or None if the child died or stalled."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                child = os.fork()
                if child == 0:
                    serve(self._worker, theirs, self.frequency)
            try:
                return self._grant_leases(ours)
            except (EOFError, OSError):
                return None
            finally:
                # It must be dead first, or it might yet release the same pause a second time.
                _kill_and_reap(child)
                self._worker.rescue()

    def _grant_leases(self, channel: socket.socket) -> str:
        # The child says that it is set up with a first, empty slice.
        awaited, leasing = 1, True
        channel.settimeout(_SET_UP_SECONDS)
        while True:
            if awaited or not leasing:
                if (ending := self._read_message(channel)) is not None:
                    return ending
                awaited -= 1
            else:
                time.sleep(_BACKLOG_POLL_SECONDS)
            # A child that has ended takes no more, but its last messages are still to be read.
            with contextlib.suppress(ConnectionError):
                if self._stopping and leasing:
                    leasing = False
                    channel.shutdown(socket.SHUT_WR)
                while leasing and awaited < _LEASES_AHEAD and not self._is_behind():
                    awaited += 1
                    channel.send(LEASE.pack(self.frequency))
            channel.settimeout(_STALL_SECONDS if awaited > 0 else _SET_UP_SECONDS)

    def _read_message(self, channel: socket.socket) -> str | None:
        kind, size = MESSAGE_HEADER.unpack(_receive(channel, MESSAGE_HEADER.size))
        content = _receive(channel, size)
        if kind == Message.FAILED:
            raise AgentError(content.decode())
        if kind == Message.ENDED:
            return content.decode()
        self._slices.append(content)
        self._received += size
        self.last_heard = time.monotonic()
        return None

    def _is_behind(self) -> bool:
        waiting = self._received - self._taken
        return waiting > (0 if self._was_late and self._is_late() else _BACKLOG_BYTES)

    def _is_late(self) -> bool:
        return time.monotonic() - self._taken_at > _BACKLOG_SECONDS


def _receive(channel: socket.socket, size: int) -> bytes:
    content = bytearray()
    while len(content) < size:
        part = channel.recv(size - len(content))
        if not part:
            raise EOFError
        content += part
    return bytes(content)


def _kill_and_reap(child: int) -> None:
    # Where SIGCHLD is ignored the kernel reaps the child, and waiting ends in an error.
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
