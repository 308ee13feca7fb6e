# cython: language_level=3, cdivision=True
# mypy: disable-error-code="attr-defined, has-type"
"""Stops a thread with ptrace, and lets it go on as if nothing had happened.

A thread is traced only for its own sample. Between ticks its signals, clones and execs do not
involve us, and if we die the kernel detaches it.
"""

import cython
from cython.cimports.agent.targets.process.linux import (
    CLD_TRAPPED,
    EVERY_THREAD,
    PTRACE_DETACH,
    PTRACE_GETREGS,
    PTRACE_INTERRUPT,
    PTRACE_POKEUSER,
    PTRACE_SEIZE,
    RAX,
    SYS_close,
    ptrace,
    sigtimedwait,
    user_regs_struct,
)
from cython.cimports.libc.errno import EINTR
from cython.cimports.libc.signal import SIGCHLD
from cython.cimports.posix.signal import sigaddset, sigemptyset, siginfo_t, sigset_t
from cython.cimports.posix.time import timespec
from cython.cimports.posix.wait import P_ALL, P_PID, WEXITED, WNOHANG, WNOWAIT, WSTOPPED, waitid

from agent.base.clock import Clock
from agent.base.units import SECOND

_MAX_SPIN = cython.declare(cython.longlong, 40_000)
_MAX_SPINS_SKIPPED = cython.declare(cython.int, 127)
_SECOND = cython.declare(cython.longlong, SECOND)
# The kernel's ERESTARTNOHAND: restart the call, unless a handler runs, and then fail with EINTR.
_RESTART_UNLESS_HANDLED = cython.declare(cython.long, -514)
_MAX_SIGNAL = cython.declare(cython.int, 0xFF)


class Tracer:
    """`awaited` holds the threads that are interrupted and attached. SIGCHLD must be blocked."""

    def __init__(self) -> None:
        self.awaited = set()  # type: set[int]

    def interrupt(self, thread: cython.int) -> cython.bint:
        """False if the thread is gone, or cannot be traced just now."""
        if ptrace(PTRACE_SEIZE, thread, 0, 0):
            return False
        ptrace(PTRACE_INTERRUPT, thread, 0, 0)
        self.awaited.add(thread)
        return True

    def is_awaited(self, thread: cython.int) -> cython.bint:
        # An exec in one thread removes the first one, or takes over its id, without a word to us.
        if self.awaited and thread in self.awaited:
            if not ptrace(PTRACE_INTERRUPT, thread, 0, 0):
                return True
            self.awaited.remove(thread)
        return False

    def next_stop(self, timeout_ns: cython.longlong) -> cython.int:
        """A stopped thread, which must be detached next, or 0. It may give up early."""
        thread: cython.int = self._stopped_thread()
        if thread or timeout_ns <= 0:
            return thread
        signals = cython.declare(sigset_t)
        sigemptyset(cython.address(signals))
        sigaddset(cython.address(signals), SIGCHLD)
        timeout: timespec = timespec(tv_sec=timeout_ns // _SECOND, tv_nsec=timeout_ns % _SECOND)
        sigtimedwait(cython.address(signals), cython.NULL, cython.address(timeout))
        return self._stopped_thread()

    def spin_for_stop(self, clock: Clock) -> cython.int:
        """Like `next_stop`, but spins for a moment, which spares the thread our waking up.

        That only delays a thread that needs our own CPU, so each failure halves how often we try.
        """
        if self._spins_skipped < self._spins_to_skip:
            self._spins_skipped += 1
            return 0
        self._spins_skipped = 0
        deadline: cython.longlong = clock.now() + _MAX_SPIN
        while clock.now() < deadline:
            thread: cython.int = self._stopped_thread()
            if thread:
                self._spins_to_skip //= 4
                return thread
        self._spins_to_skip = min(2 * self._spins_to_skip + 1, _MAX_SPINS_SKIPPED)
        return 0

    def read_registers(self, thread: cython.int, registers: cython.p_ulonglong) -> cython.bint:
        """Fills them in DWARF order, and sets `in_call`. False if the thread has been killed."""
        saved: cython.pointer[user_regs_struct] = cython.address(self._saved)
        if ptrace(PTRACE_GETREGS, thread, 0, cython.cast(cython.ulong, saved)):
            return False
        registers[0:4] = [saved.rax, saved.rdx, saved.rcx, saved.rbx]
        registers[4:8] = [saved.rsi, saved.rdi, saved.rbp, saved.rsp]
        registers[8:12] = [saved.r8, saved.r9, saved.r10, saved.r11]
        registers[12:17] = [saved.r12, saved.r13, saved.r14, saved.r15, saved.rip]
        # Most calls restart by themselves after a stop, but epoll_wait and a few others fail.
        # Only `close` has done its work by then.
        call: cython.longlong = saved.orig_rax
        self.in_call = call >= 0
        if self.in_call and call != SYS_close and cython.cast(cython.longlong, saved.rax) == -EINTR:
            ptrace(PTRACE_POKEUSER, thread, 8 * RAX, _RESTART_UNLESS_HANDLED)
        return True

    def detach(self, thread: cython.int) -> cython.void:
        # This fails if it has been killed, and then it is still ours to reap.
        if ptrace(PTRACE_DETACH, thread, 0, self._signal):
            self.awaited.add(thread)
        else:
            self.awaited.discard(thread)

    def _stopped_thread(self) -> cython.int:
        event = cython.declare(siginfo_t)
        always: cython.int = WEXITED | WNOHANG | EVERY_THREAD
        while True:
            event.si_pid = 0
            # Consuming a stop would erase the signal that caused it, if we were killed next.
            if waitid(P_ALL, 0, cython.address(event), always | WSTOPPED | WNOWAIT):
                self.awaited.clear()
                return 0
            if not event.si_pid or event.si_code == CLD_TRAPPED:
                # Our own interruption and job control come with an event in the higher bits.
                self._signal = event.si_status if event.si_status <= _MAX_SIGNAL else 0
                return event.si_pid
            self.awaited.discard(event.si_pid)
            waitid(P_PID, event.si_pid, cython.address(event), always)
