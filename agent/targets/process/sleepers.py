"""Decides how to get a sleeping thread's stack.

/proc shows its rsp and rip, which is enough for most code. Code with frame pointers needs
rbp too, and only a stop gives that. A stop is allowed where the kernel resumes the call exactly: a
stopped epoll_wait would start its timeout again, and a stopped write would return a short count.
"""

import stat
from pathlib import Path
from typing import NamedTuple

Stack = tuple[bytes, int]
"""The frames as `Sample.stack` has them, and the `End`."""

_READ, _EPOLL_WAITS = 0, (232, 281)
_NO_TIMEOUT = 0xFFFF_FFFF
_RESUMED_EXACTLY = {
    -1,  # in no call: stopped by job control, or waiting for a page
    7,  # poll
    23,  # select
    34,  # pause
    35,  # nanosleep
    61,  # wait4
    130,  # rt_sigsuspend
    202,  # futex
    219,  # restart_syscall
    230,  # clock_nanosleep
    247,  # waitid
    270,  # pselect6
    271,  # ppoll
}


class BlockedCall(NamedTuple):
    """Where a thread sleeps, as /proc/PID/syscall gives it."""

    number: int
    arguments: tuple[int, ...]
    sp: int
    pc: int

    @classmethod
    def parse(cls, text: bytes) -> "BlockedCall":
        number, *arguments, sp, pc = (int(word, 0) for word in text.split())
        return cls(number, tuple(arguments), sp, pc)

    def allows_stop(self, thread: int) -> bool:
        if self.number in _EPOLL_WAITS:
            return self.arguments[3] & _NO_TIMEOUT == _NO_TIMEOUT
        if self.number == _READ:
            return _is_pipe(thread, self.arguments[0])
        return self.number in _RESUMED_EXACTLY


class SleepStack(NamedTuple):
    """A sleeping thread's stack, which is valid while the thread stays in the same call."""

    call: BlockedCall
    runs: int
    """It has woken if it has had a CPU more often than this."""
    stack: Stack | None
    may_stop: bool

    def is_valid(self, call: BlockedCall, runs: int) -> bool:
        return runs <= self.runs and (call.sp, call.pc) == (self.call.sp, self.call.pc)


def _is_pipe(thread: int, descriptor: int) -> bool:
    """A socket or a terminal may have a timeout."""
    try:
        return stat.S_ISFIFO(Path(f"/proc/{thread}/fd/{descriptor}").stat().st_mode)
    except OSError:
        return False
