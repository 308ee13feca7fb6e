"""Samples a command for which perf events are forbidden, by tracing it from its start.

A call that is interrupted may return early, and only a stop at each call tells whether a thread is
in one. So a thread is interrupted only between calls, and a call is sampled as it returns, by the
CPU time that it took. The price is two stops for each call.
"""

import os
import random
import signal
import time
from collections.abc import Sequence
from contextlib import suppress

from agent.base.errors import AgentError
from agent.base.units import SECOND
from agent.targets.process import calls, ptrace
from agent.targets.process.collector import Collector
from agent.targets.process.ptrace import Registers
from agent.targets.process.sampler import ProcessSampler
from agent.targets.process.stack_reader import Stack
from agent.targets.process.status import ignored_signals, read_state, read_status, thread_name
from agent.targets.process.tracee import Tracee

# PTRACE_O_TRACESYSGOOD, and TRACEFORK, TRACEVFORK, TRACECLONE and TRACEEXEC.
_OPTIONS = 0x1F
_CALL_STOP, _EXEC_EVENT, _STOP_EVENT = signal.SIGTRAP | 0x80, 4, 128
_TRACEME = 0
_WAIT = os.WEXITED | os.WNOHANG | ptrace.EVERY_THREAD
# More than a thread needs to go from one stop straight to the next.
_STOP_TIME = 20_000
# By this many periods, the samples of a thread may run ahead of its CPU time.
_SLACK = 2
# So much of a thread's CPU time may wait for its next sample. Any more is unsampled.
_MOST_OWED = SECOND // 50
_RELEASE_INTERVAL = SECOND // 200
_NOTABLE_CALLS_PER_SECOND = 2000

_MANY_CALLS = (
    "The command made many system calls, and was stopped at each of them, which slows it. To "
    "sample it without stops, use sudo, or run `sudo sysctl kernel.perf_event_paranoid=0`."
)


class CallTracer(ProcessSampler):
    """The tree's root is our own child, which is about to exec. SIGCHLD must be blocked."""

    def __init__(self, collector: Collector) -> None:
        super().__init__(collector)
        if not ptrace.seize(self.tree.root, _OPTIONS):
            raise AgentError("cannot trace the command. Use sudo")
        self._tracees: dict[int, Tracee] = {}
        self._ignored: dict[int, int] = {}
        self._releasing = False
        self._started = self._tick = time.monotonic_ns()
        self._calls = 0
        # The least CPU time of any call, which is what its stops cost.
        self._overhead = _STOP_TIME

    def run(self, until: int) -> None:
        while (now := time.monotonic_ns()) < until:
            if now >= self._tick:
                self._interrupt_all(now)
            elif not self._serve(os.P_ALL, 0):
                signal.sigtimedwait([signal.SIGCHLD], (min(self._tick, until) - now) / SECOND)
        if self._calls * SECOND > _NOTABLE_CALLS_PER_SECOND * max(now - self._started, SECOND):
            self.collector.notes.append(_MANY_CALLS)
            self._started, self._calls = now, 0

    def sleeping_registers(self, pid: int, thread: int) -> Sequence[int] | None:
        tracee = self._tracees.get(thread)
        return tracee.call.values if tracee and tracee.call else None

    def release(self, insist: bool) -> bool:
        """Each thread is detached at its next stop between calls."""
        self._releasing = True
        for tracee in list(self._tracees.values()):
            state, call = read_state(tracee.pid, tracee.thread)[0], tracee.call
            # A first thread that has exited is not reported while others live.
            if state in b"ZX":
                self._forget(tracee.thread)
                continue
            restartable = (
                call and state == b"S" and not calls.sleeps_half_done(call.call, call.arguments)
            )
            if insist or restartable or not tracee.call:
                tracee.interrupted = ptrace.interrupt(tracee.thread)
        self.run(time.monotonic_ns() + _RELEASE_INTERVAL)
        return not self._tracees

    def _interrupt_all(self, now: int) -> None:
        period = self.collector.period
        missed = (now - self._tick) // period
        self.collector.tally.missed_ticks += missed
        self._tick += missed * period + random.randint(period // 2, 3 * period // 2)
        # The kernel always tells of the same threads first, so now each gets its turn.
        crowded = _next_event(os.P_ALL, 0) is not None
        for tracee in list(self._tracees.values()):
            if crowded and self._serve(os.P_PID, tracee.thread):
                continue
            if not (tracee.call or tracee.interrupted or self._releasing):
                tracee.interrupted = ptrace.interrupt(tracee.thread)

    def _serve(self, kind: int, number: int) -> bool:
        """Handles a stop or an exit, if there is one."""
        if (event := _next_event(kind, number)) is None:
            return False
        thread = event.si_pid
        if event.si_status >> 8 == _EXEC_EVENT:
            # If the exec changed the thread's id, the kernel refuses requests until we have heard.
            os.waitid(os.P_PID, thread, _WAIT | os.WSTOPPED)
        if event.si_code != os.CLD_TRAPPED:
            self._forget(thread)
            os.waitid(os.P_PID, thread, _WAIT)
        elif registers := ptrace.registers(thread):
            # It may be killed at any moment.
            with suppress(FileNotFoundError, ProcessLookupError):
                self._handle_stop(thread, event.si_status, registers)
        return True

    def _handle_stop(self, thread: int, status: int, registers: Registers) -> None:
        event, number = divmod(status, 0x100)
        if event == _EXEC_EVENT:
            self._handle_exec(thread, registers)
        tracee = self._tracees.get(thread) or self._add(thread)
        used = tracee.used_time()
        self.collector.cpu_time += used
        if tracee.call:
            tracee.call_time += used
        else:
            self._ran_between_calls(tracee, registers, used)
        if registers.interrupted and not (tracee.call is None and number == _CALL_STOP):
            # This makes sure that it passes through the kernel's code for restarts.
            ptrace.interrupt(thread)
            ptrace.restart_call(thread)
        leaves = self._releasing
        if number == _CALL_STOP and tracee.call:
            self._leave_call(tracee, tracee.call)
        elif number == _CALL_STOP:
            leaves = self._enter_call(tracee, registers)
        tracee.interrupted, tracee.last_stop = False, registers.values
        pending = 0 if event or number == _CALL_STOP else number
        if leaves and not tracee.postponed:
            tracee.unshield()
            ptrace.detach(thread, pending)
            self._forget(thread)
        elif event == _STOP_EVENT and number != signal.SIGTRAP:
            # Job control holds it, and its next stop comes by itself.
            tracee.interrupted = ptrace.listen(thread)
        else:
            ptrace.run_to_call(thread, pending)

    def _ran_between_calls(self, tracee: Tracee, registers: Registers, used: int) -> None:
        """A tick also finds a thread that waits for a CPU, and it must not count for that."""
        period = self.collector.period
        ran = max(used - self._overhead, 0)
        tracee.user_time = min(tracee.user_time + ran, max(_MOST_OWED, _SLACK * period))
        has_run = used > _STOP_TIME or registers.values != tracee.last_stop
        if tracee.interrupted and has_run and tracee.user_time > -_SLACK * period:
            # Among several threads, ticks often find one stopped at a call, or come late.
            periods = max(tracee.user_time // period, 1)
            tracee.user_time -= periods * period
            self._sample(tracee, registers, 1, periods)

    def _enter_call(self, tracee: Tracee, registers: Registers) -> bool:
        """Returns whether the thread must go on untraced."""
        call, arguments = registers.call, registers.arguments
        self._calls += 1
        if tracee.pid not in self._ignored:
            self._ignored[tracee.pid] = ignored_signals(read_status(tracee.thread))
        tracee.enter(registers, self._ignored[tracee.pid])
        if call in (calls.EXECVE, calls.EXECVEAT):
            tracee.stack_before_exec = self._read(tracee, registers)
            return calls.gains_privileges(tracee.thread, call, arguments)
        return call == calls.PTRACE and arguments[0] == _TRACEME

    def _leave_call(self, tracee: Tracee, call: Registers) -> None:
        if call.call == calls.SIGACTION:
            self._ignored.pop(tracee.pid, None)
        elif calls.changes_code(call.call, call.arguments):
            self.tree.members[tracee.pid].must_scan = True
        self._overhead = min(self._overhead, tracee.call_time)
        # Samples fall at every period of the CPU time in calls, from a random start.
        count, tracee.phase = divmod(
            tracee.phase + tracee.call_time - self._overhead, self.collector.period
        )
        if count:
            self._sample(tracee, call, count)
        tracee.leave()

    def _handle_exec(self, pid: int, registers: Registers) -> None:
        """The thread that called it now has the first thread's id, and all others are gone."""
        first = self._tracees.get(pid)
        if not (first and first.stack_before_exec):
            for tracee in [each for each in self._tracees.values() if each.pid == pid]:
                self._tracees.pop(tracee.thread).close()
            first = self._add(pid)
            first.used_time()
            first.call = registers
        self._ignored.pop(pid, None)
        self.tree.add(pid, thread_name(pid) or "", []).must_scan = True

    def _add(self, thread: int) -> Tracee:
        pid = int(read_status(thread).get("Tgid", thread))
        tracee = self._tracees[thread] = Tracee(
            thread, pid, random.randrange(self.collector.period)
        )
        if pid not in self.tree.members:
            self.tree.add(pid, thread_name(pid) or "", []).must_scan = True
        self.tree.members[pid].threads.add(thread)
        return tracee

    def _forget(self, thread: int) -> None:
        if tracee := self._tracees.pop(thread, None):
            self.collector.cpu_time += tracee.used_time()
            tracee.close()
            self.tree.remove(tracee.pid, thread)
            self._ignored.pop(tracee.pid, None)

    def _sample(self, tracee: Tracee, registers: Registers, count: int, periods: int = 1) -> None:
        started = time.monotonic_ns()
        if stack := tracee.stack_before_exec or self._read(tracee, registers):
            member = self.tree.members[tracee.pid]
            for _ in range(count):
                self.collector.add(started, member, tracee.thread, stack, periods)
        self.collector.tally.add_pause(time.monotonic_ns() - started)

    def _read(self, tracee: Tracee, registers: Registers) -> Stack | None:
        if self._releasing:
            return None
        return (
            self.tree.members[tracee.pid]
            .reader(tracee.thread)
            .read(tracee.thread, registers.values)
        )


def _next_event(kind: int, number: int) -> "os.waitid_result | None":
    try:
        # Consuming a stop would erase the signal that caused it, if we were killed next.
        return os.waitid(kind, number, _WAIT | os.WSTOPPED | os.WNOWAIT)
    except ChildProcessError:
        return None
