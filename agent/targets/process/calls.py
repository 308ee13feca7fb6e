"""What a stop or an ignored signal would do to each system call, by its number on x86-64."""

import socket
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

RESUMED_EXACTLY = {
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
_READ, _EPOLL_WAITS = 0, (232, 281)
_NO_TIMEOUT = 0xFFFF_FFFF
# write, pwrite64, writev, sendfile, sendto, sendmsg, io_getevents, splice, pwritev, recvmmsg,
# sendmmsg, pwritev2, io_pgetevents and io_uring_enter.
_SLEEP_HALF_DONE = {1, 18, 20, 40, 44, 46, 208, 275, 296, 299, 307, 328, 333, 426}
_FLAGS_ARGUMENT = {45: 3, 47: 2}  # recvfrom and recvmsg


class BlockedCall(NamedTuple):
    """Where a thread sleeps."""

    number: int
    arguments: tuple[int, ...]
    sp: int
    pc: int

    @classmethod
    def of(cls, thread: int) -> "BlockedCall | None":
        """None if it is running. Raises OSError if it has exited."""
        words = Path(f"/proc/{thread}/syscall").read_bytes().split()
        if words == [b"running"]:
            return None
        number, *arguments, sp, pc = (int(word, 0) for word in words)
        if not sp:
            raise ProcessLookupError
        return cls(number, tuple(arguments), sp, pc)

    @property
    def registers(self) -> tuple[int, ...]:
        """In DWARF order. Only a stop would give those that are 0 here."""
        return (*[0] * 7, self.sp, *[0] * 8, self.pc)

    def resumes_exactly(self, thread: int) -> bool:
        """After a stop, epoll_wait starts its timeout again, and a write returns a short count."""
        if self.number in _EPOLL_WAITS:
            return self.arguments[3] & _NO_TIMEOUT == _NO_TIMEOUT
        if self.number == _READ:
            return _is_pipe(thread, self.arguments[0])
        return self.number in RESUMED_EXACTLY


def sleeps_half_done(number: int, arguments: Sequence[int]) -> bool:
    """Whether a call that sleeps may have done part of its work, and so cannot be restarted."""
    if number in _FLAGS_ARGUMENT:
        return bool(arguments[_FLAGS_ARGUMENT[number]] & socket.MSG_WAITALL)
    return number in _SLEEP_HALF_DONE


def _is_pipe(thread: int, descriptor: int) -> bool:
    """A socket or a terminal may have a timeout."""
    try:
        return stat.S_ISFIFO(Path(f"/proc/{thread}/fd/{descriptor}").stat().st_mode)
    except OSError:
        return False
