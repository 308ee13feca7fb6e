"""Opens the kernel's timers that sample a thread without its knowing. See linux/perf_event.h."""

import errno
import os
import random
import struct
import time
from enum import IntEnum, IntFlag

from agent.base import syscalls
from agent.base.units import SECOND

EVERY = -1
"""In the place of a thread or a CPU."""
STACK_COPY_SIZE = 16 << 10

_SOFTWARE, _CPU_CLOCK, _TASK_CLOCK = 1, 0, 1
# struct perf_event_attr up to clockid: type, size, config, period, sample_type, read_format,
# flags, wakeup_events, the fields of breakpoints and branches, user registers, stack size, clock.
_ATTRIBUTES = struct.Struct("<IIQQQQQI28xQIi")
_SAMPLE_FIELDS = 1 << 1 | 1 << 2 | 1 << 12 | 1 << 13  # TID, TIME, REGS_USER and STACK_USER
# ax bx cx dx si di bp sp ip, and r8 to r15.
_REGISTERS = 0xFF01FF
_SAMPLE_ID_ALL, _USE_CLOCK = 1 << 18, 1 << 25
_DETUNING = 1.001, 1.03
_SPREAD = 0.005  # of the periods of all CPUs


class Flag(IntFlag):
    DISABLED = 1 << 0
    INHERIT = 1 << 1
    """Threads and processes that it starts get the event too."""
    USER_ONLY = 1 << 5
    NOT_IDLE = 1 << 7
    ENABLE_ON_EXEC = 1 << 12
    CHANGES = 1 << 8 | 1 << 9 | 1 << 13 | 1 << 23 | 1 << 24  # mmap comm task mmap2 comm_exec
    """Tells of new code, threads and processes, and of each exec and exit."""


class Access(IntEnum):
    """What we may sample. Each includes those before it."""

    NOTHING = 0
    USER_MODE = 1
    KERNEL_MODE = 2
    EVERY_CPU = 3


def draw_period(frequency: int) -> int:
    """A little longer than was asked for, and another in each run.

    The kernel's timer is strictly periodic. It would keep in step with a program's own round
    period, or with another profiler at the same rate, and then find that profiler at each tick.
    """
    return round(SECOND / frequency * random.uniform(*_DETUNING))


def waking_period(period: int, cpu: int, cpus: int) -> int:
    """A little shorter on each CPU, for the timer that wakes a thread of ours there.

    Those threads share the interpreter's lock. In step, one could find it taken at every tick.
    """
    return round(period * (1 - _SPREAD * cpu / cpus))


def open_timer(thread: int, cpu: int, period: int, flags: Flag, wakes: bool = False) -> int:
    """Counts CPU time, and takes a sample after each `period` of it unless that is 0.

    With `wakes`, each sample wakes whoever waits for it.
    """
    attributes = _ATTRIBUTES.pack(
        _SOFTWARE,
        _ATTRIBUTES.size,
        _CPU_CLOCK if thread == EVERY else _TASK_CLOCK,
        period,
        _SAMPLE_FIELDS,
        0,
        flags | _SAMPLE_ID_ALL | _USE_CLOCK,
        wakes,
        _REGISTERS,
        STACK_COPY_SIZE,
        time.CLOCK_MONOTONIC,
    )
    return syscalls.perf_event_open(attributes, thread, cpu)


def granted_access() -> Access:
    """Asks the kernel, since capabilities, seccomp and security modules all have a say."""
    cpu = min(os.sched_getaffinity(0))
    for access, thread, flags in (
        (Access.EVERY_CPU, EVERY, Flag.DISABLED),
        (Access.KERNEL_MODE, 0, Flag.DISABLED),
        (Access.USER_MODE, 0, Flag.DISABLED | Flag.USER_ONLY),
    ):
        try:
            os.close(open_timer(thread, cpu, 0, flags))
            return access
        except OSError as error:
            if error.errno == errno.EMFILE:
                raise
    return Access.NOTHING
