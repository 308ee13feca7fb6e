"""System calls that `os` lacks, some only if built against an old C library as conda-forge's is."""

import ctypes
import os

# Requests to `ioctl` on a perf event.
PERF_ENABLE, PERF_DISABLE, PERF_SET_OUTPUT = 0x2400, 0x2401, 0x2405

_SYS_PERF_EVENT_OPEN = 298
_SYS_MEMFD_CREATE = 319
_SYS_PIDFD_OPEN = 434
_MFD_CLOEXEC = 1
_PERF_FLAG_FD_CLOEXEC = 8

_libc = ctypes.CDLL(None, use_errno=True)


def memfd_create(name: str) -> int:
    return _call(_SYS_MEMFD_CREATE, name.encode(), _MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    return _call(_SYS_PIDFD_OPEN, pid, 0)


def perf_event_open(attributes: bytes, thread: int, cpu: int, leader: int = -1) -> int:
    # The kernel may write to the attributes.
    buffer = ctypes.create_string_buffer(attributes)
    return _call(_SYS_PERF_EVENT_OPEN, buffer, thread, cpu, leader, _PERF_FLAG_FD_CLOEXEC)


def _call(number: int, *arguments: object) -> int:
    result: int = _libc.syscall(number, *arguments)
    if result < 0:
        error = ctypes.get_errno()
        raise OSError(error, os.strerror(error))
    return result
