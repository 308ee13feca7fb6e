"""What a stop or an ignored signal would do to each system call, by its number on x86-64."""

import mmap
import os
import socket
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from agent.targets.process.memory import read_memory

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
SIGACTION, EXECVE, PTRACE, EXECVEAT = 13, 59, 101, 322
# rt_sigprocmask, rt_sigreturn, clone, fork, vfork, rt_sigpending and clone3.
_USE_SIGNAL_MASK = {14, 15, 56, 57, 58, 127, 435, SIGACTION, EXECVE, EXECVEAT}
# epoll_pwait, io_pgetevents, io_uring_enter and epoll_pwait2 may bring a mask of their own.
_MASK_ARGUMENT = {281: 4, 333: 5, 426: 4, 441: 4}
_MAPPING_CALLS, _MREMAP = (9, 10, 329), 25  # mmap, mprotect and pkey_mprotect
_AT_FDCWD, _PATH_MAX = -100 % 2**32, 4096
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


def needs_shield(number: int, arguments: Sequence[int]) -> bool:
    """Whether a signal may change the call's result, while a change of the signal mask cannot."""
    if number in _MASK_ARGUMENT:
        return not arguments[_MASK_ARGUMENT[number]]
    return number not in RESUMED_EXACTLY and number not in _USE_SIGNAL_MASK


def changes_code(number: int, arguments: Sequence[int]) -> bool:
    return bool(arguments[2] & mmap.PROT_EXEC) if number in _MAPPING_CALLS else number == _MREMAP


def gains_privileges(thread: int, number: int, arguments: Sequence[int]) -> bool:
    """Whether this exec is of a program such as sudo, to which a tracer denies its privileges."""
    folder, address = (_AT_FDCWD, arguments[0]) if number == EXECVE else arguments[:2]
    text = b""
    while 0 not in text and len(text) < _PATH_MAX:
        start = address + len(text)
        text += read_memory(thread, start, mmap.PAGESIZE - start % mmap.PAGESIZE) or b"\0"
    name = os.fsdecode(text.partition(b"\0")[0])
    folder %= 2**32
    base = "root" if name.startswith("/") else "cwd" if folder == _AT_FDCWD else f"fd/{folder}"
    program = Path(f"/proc/{thread}/{base}/{name}")
    try:
        special = program.stat().st_mode & (stat.S_ISUID | stat.S_ISGID)
        return bool(special) or "security.capability" in os.listxattr(program)
    except OSError:
        return False


def _is_pipe(thread: int, descriptor: int) -> bool:
    """A socket or a terminal may have a timeout."""
    try:
        return stat.S_ISFIFO(Path(f"/proc/{thread}/fd/{descriptor}").stat().st_mode)
    except OSError:
        return False
