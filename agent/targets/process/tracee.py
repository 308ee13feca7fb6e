"""One thread that stops at each of its system calls, and what it takes for none to notice."""

import os

from agent.targets.process import calls, ptrace
from agent.targets.process.ptrace import Registers
from agent.targets.process.stack_reader import Stack
from agent.targets.process.status import read_status


class Tracee:
    def __init__(self, thread: int, pid: int, phase: int) -> None:
        self.thread = thread
        self.pid = pid
        self.call: Registers | None = None
        """As it entered the call that it is in."""
        self.interrupted = False
        self.last_stop: tuple[int, ...] = ()
        self.stack_before_exec: Stack | None = None
        self.user_time = 0
        """Its CPU time between calls that no sample stands for yet."""
        self.call_time = 0
        self.phase = phase
        """The CPU time of its calls since the last one that was sampled."""
        self.shielded_mask: int | None = None
        """Its own signal mask, while it has ours."""
        self.postponed = False
        self._usage = os.open(f"/proc/{pid}/task/{thread}/schedstat", os.O_RDONLY)
        self._cpu_time = 0

    def close(self) -> None:
        os.close(self._usage)

    def used_time(self) -> int:
        """Its CPU time since the call before, which is exact while it is stopped."""
        before = self._cpu_time
        try:
            self._cpu_time = int(os.pread(self._usage, 24, 0).partition(b" ")[0])
        except OSError:
            return 0
        return max(self._cpu_time - before, 0)

    def enter(self, registers: Registers, ignored_signals: int) -> None:
        self.call = registers
        # An interruption that has crossed with the call would end it, and only a return to user
        # mode clears that. A filter of the thread's own might kill it for the skipped call.
        if self.interrupted and _filters(self.thread) == _filters(os.getpid()):
            ptrace.postpone_call(self.thread)
            self.postponed = True
        elif calls.needs_shield(registers.call, registers.arguments):
            # The kernel drops an ignored signal at once, but wakes a traced process for it.
            self.shielded_mask = ptrace.blocked_signals(self.thread)
            ptrace.set_blocked_signals(self.thread, self.shielded_mask | ignored_signals)

    def leave(self) -> None:
        if self.postponed and self.call:
            # A container's filter has put its error where the call's number must be.
            ptrace.set_result(self.thread, self.call.call)
        self.unshield()
        self.call = self.stack_before_exec = None
        self.call_time, self.postponed = 0, False

    def unshield(self) -> None:
        if self.shielded_mask is not None:
            ptrace.set_blocked_signals(self.thread, self.shielded_mask)
            self.shielded_mask = None


def _filters(thread: int) -> tuple[str | None, ...]:
    status = read_status(thread)
    return status.get("Seccomp"), status.get("Seccomp_filters")
