# cython: language_level=3
"""The requests of ptrace that we make. Those that return a bool fail if the thread is gone."""

from typing import NamedTuple

import cython
from cython.cimports.agent.targets.process.linux import (
    PTRACE_DETACH,
    PTRACE_GETREGS,
    PTRACE_GETSIGMASK,
    PTRACE_INTERRUPT,
    PTRACE_LISTEN,
    PTRACE_POKEUSER,
    PTRACE_SEIZE,
    PTRACE_SETREGS,
    PTRACE_SETSIGMASK,
    PTRACE_SYSCALL,
    RAX,
    SYS_close,
    ptrace,
    user_regs_struct,
)
from cython.cimports.libc.errno import EINTR

EVERY_THREAD = 0x40000000
"""__WALL, with which `waitid` tells of threads too."""

# The kernel's ERESTARTNOHAND: restart the call, unless a handler runs, and then fail with EINTR.
_RESTART_UNLESS_HANDLED = cython.declare(cython.long, -514)
_SYSCALL_SIZE = cython.declare(cython.int, 2)


class Registers(NamedTuple):
    values: tuple[int, ...]
    """In DWARF order, as the walker takes them."""
    call: int
    """The system call that the thread is entering or leaving, or -1."""
    arguments: tuple[int, ...]
    interrupted: bool
    """Whether that call has just failed with EINTR, and has not done its work."""


def seize(thread: cython.int, options: cython.ulong = 0) -> bool:
    """This alone neither stops nor wakes it."""
    return ptrace(PTRACE_SEIZE, thread, 0, options) == 0


def interrupt(thread: cython.int) -> bool:
    """A system call that is under way takes this for a signal, and may return early."""
    return ptrace(PTRACE_INTERRUPT, thread, 0, 0) == 0


def run_to_call(thread: cython.int, signal: cython.int = 0) -> bool:
    return ptrace(PTRACE_SYSCALL, thread, 0, signal) == 0


def listen(thread: cython.int) -> bool:
    """Leaves it stopped by job control."""
    return ptrace(PTRACE_LISTEN, thread, 0, 0) == 0


def detach(thread: cython.int, signal: cython.int = 0) -> bool:
    return ptrace(PTRACE_DETACH, thread, 0, signal) == 0


def registers(thread: cython.int) -> Registers | None:
    saved = cython.declare(user_regs_struct)
    if ptrace(PTRACE_GETREGS, thread, 0, cython.cast(cython.ulong, cython.address(saved))):
        return None
    call: cython.longlong = saved.orig_rax
    low = saved.rax, saved.rdx, saved.rcx, saved.rbx, saved.rsi, saved.rdi, saved.rbp, saved.rsp
    high = saved.r8, saved.r9, saved.r10, saved.r11, saved.r12, saved.r13, saved.r14, saved.r15
    return Registers(
        (*low, *high, saved.rip),
        call,
        (saved.rdi, saved.rsi, saved.rdx, saved.r10, saved.r8, saved.r9),
        call >= 0 and call != SYS_close and cython.cast(cython.longlong, saved.rax) == -EINTR,
    )


def restart_call(thread: cython.int) -> None:
    """For a call that is `interrupted`. Most restart by themselves, but epoll_wait does not."""
    ptrace(PTRACE_POKEUSER, thread, 8 * RAX, _RESTART_UNLESS_HANDLED)


def postpone_call(thread: cython.int) -> None:
    """At the entry of a call: skips it, and puts the thread back in front of it."""
    saved = cython.declare(user_regs_struct)
    address = cython.cast(cython.ulong, cython.address(saved))
    if not ptrace(PTRACE_GETREGS, thread, 0, address):
        saved.rax = saved.orig_rax
        saved.orig_rax = cython.cast(cython.ulonglong, -1)
        saved.rip -= _SYSCALL_SIZE
        ptrace(PTRACE_SETREGS, thread, 0, address)


def set_result(thread: cython.int, value: cython.long) -> None:
    ptrace(PTRACE_POKEUSER, thread, 8 * RAX, value)


def blocked_signals(thread: cython.int) -> int:
    mask: cython.ulonglong = 0
    ptrace(PTRACE_GETSIGMASK, thread, 8, cython.cast(cython.ulong, cython.address(mask)))
    return mask


def set_blocked_signals(thread: cython.int, mask: cython.ulonglong) -> None:
    ptrace(PTRACE_SETSIGMASK, thread, 8, cython.cast(cython.ulong, cython.address(mask)))
