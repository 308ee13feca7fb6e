"""Stops the threads of a process for a snapshot, each at a moment when its calls do not notice.

A running thread is stopped by a timer that fires only in user mode. A sleeping one is stopped if
the kernel resumes its call exactly, and is otherwise left asleep. Only a thread that we cannot
catch in either state is interrupted wherever it is, as by a debugger.
"""

import fcntl
import os
import signal
import struct
import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from agent.base.errors import AgentError
from agent.targets.process import ptrace
from agent.targets.process.calls import BlockedCall, sleeps_half_done
from agent.targets.process.perf_events import EVERY, Flag, open_timer
from agent.targets.process.status import Usage, ignored_signals, read_status, read_usage, threads_of

_TIMER_PERIOD = 20_000
# A thread that has used this much CPU time without meeting the timer lives in the kernel.
_PATIENCE = 200_000_000
_POLL_SECONDS = 0.00005
_F_SETOWN_EX, _F_OWNER_TID = 15, 0
_MAX_SIGNAL = 0xFF


class Stop:
    def __init__(self, restless: Collection[int]) -> None:
        self.registers: dict[int, tuple[int, ...]] = {}
        """In DWARF order. A thread that was left asleep has only rsp and rip."""
        self.asleep: set[int] = set()
        self._restless = restless
        self._left_asleep: dict[int, Usage] = {}
        # For each traced thread, the CPU time at which we stop waiting for its timer.
        self._patience: dict[int, int] = {}
        self._interrupted: set[int] = set()
        self._signals: dict[int, int] = {}
        self._timers = ExitStack()

    def woken(self) -> set[int]:
        """The threads that were left asleep, and have run since."""
        return {thread for thread, was in self._left_asleep.items() if read_usage(thread) != was}

    def catch(self, pid: int, only: Collection[int], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        gone: set[int] = set()
        with self._timers:
            # A thread may start another until it stops.
            while waiting := set(only or threads_of(pid)) - self.registers.keys() - gone:
                late = time.monotonic() > deadline
                for thread in waiting:
                    try:
                        self._approach(thread, late)
                    except (FileNotFoundError, ProcessLookupError):
                        gone.add(thread)
                if late and waiting - self.registers.keys() - gone:
                    raise TimeoutError(f"thread {min(waiting)} of process {pid} does not stop")
                if waiting - self.registers.keys():
                    time.sleep(_POLL_SECONDS)

    def release(self) -> None:
        for thread, number in self._signals.items():
            ptrace.detach(thread, number)

    def _approach(self, thread: int, late: bool) -> None:
        """When it is `late`, a sleeper that has not stopped must be stuck in the kernel."""
        usage, call = read_usage(thread), BlockedCall.of(thread)
        if usage is None or (thread in self._patience and self._collect(thread)):
            return
        if call is None:
            self._seize(thread, usage)
            if usage.cpu_time >= self._patience[thread]:
                self._interrupt(thread)
        elif not late and self._may_interrupt(thread, call):
            self._seize(thread, None)
            if BlockedCall.of(thread) == call:
                self.asleep.add(thread)
                self._interrupt(thread)
        elif read_usage(thread) == usage:
            self.registers[thread] = call.registers
            self.asleep.add(thread)
            self._left_asleep[thread] = usage

    def _may_interrupt(self, thread: int, call: BlockedCall) -> bool:
        restartable = not sleeps_half_done(call.number, call.arguments)
        return call.resumes_exactly(thread) or (thread in self._restless and restartable)

    def _seize(self, thread: int, running: Usage | None) -> None:
        if thread in self._patience:
            return
        if not ptrace.seize(thread):
            BlockedCall.of(thread)  # raises if it has exited
            raise AgentError(f"cannot stop thread {thread}: another tracer has it")
        timed = running is not None and self._start_timer(thread)
        self._patience[thread] = running.cpu_time + _PATIENCE if running and timed else 0

    def _start_timer(self, thread: int) -> bool:
        """It sends a signal that the thread ignores, which stops it only while we trace it."""
        status = read_status(thread)
        usable = ignored_signals(status) & ~int(status.get("SigBlk", "0"), 16)
        for number in (signal.SIGURG, signal.SIGWINCH):
            if usable >> number - 1 & 1:
                with suppress(OSError):
                    timer = open_timer(thread, EVERY, _TIMER_PERIOD, Flag.USER_ONLY)
                    self._timers.callback(os.close, timer)
                    fcntl.fcntl(timer, _F_SETOWN_EX, struct.pack("ii", _F_OWNER_TID, thread))
                    fcntl.fcntl(timer, fcntl.F_SETSIG, number)
                    fcntl.fcntl(timer, fcntl.F_SETFL, os.O_ASYNC)
                    return True
        return False

    def _interrupt(self, thread: int) -> None:
        if thread not in self._interrupted:
            self._interrupted.add(thread)
            ptrace.interrupt(thread)

    def _collect(self, thread: int) -> bool:
        # Consuming the stop would erase the signal that caused it, if we were killed next.
        options = os.WSTOPPED | os.WNOHANG | os.WNOWAIT | ptrace.EVERY_THREAD
        with suppress(ChildProcessError):
            if (event := os.waitid(os.P_PID, thread, options)) and (
                registers := ptrace.registers(thread)
            ):
                if registers.interrupted:
                    ptrace.restart_call(thread)
                # Our own interruption and job control come with an event in the higher bits.
                self._signals[thread] = event.si_status if event.si_status <= _MAX_SIGNAL else 0
                self.registers[thread] = registers.values
        return thread in self.registers


@contextmanager
def stop_threads(
    pid: int, woken: Collection[int] = (), only: Collection[int] = (), seconds: float = 5
) -> Iterator[Stop]:
    """All of them, or `only` these. Threads that were `woken` last time are not left asleep."""
    stop = Stop(woken)
    # Only the end of its tracer lets go of a thread that has not stopped, without waking it.
    with ThreadPoolExecutor(1) as tracer:
        try:
            tracer.submit(stop.catch, pid, only, seconds).result()
            yield stop
        finally:
            tracer.submit(stop.release)
