"""Reads what /proc says of a process or a thread."""

import os
import signal
from pathlib import Path
from typing import NamedTuple

import psutil

_PROCESSOR_FIELD = 36  # after the name
_IGNORED_BY_DEFAULT = (signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH)


class Usage(NamedTuple):
    """It stays the same for as long as the thread has no CPU. Times are in nanoseconds."""

    cpu_time: int
    queued_time: int
    runs: int


def read_status(pid: int) -> dict[str, str]:
    """The fields of /proc/PID/status. Empty if there is no such process."""
    try:
        text = Path(f"/proc/{pid}/status").read_text(errors="backslashreplace")
    except OSError:
        return {}
    fields = (line.partition(":") for line in text.split("\n"))
    return {name: value.strip() for name, _, value in fields}


def thread_name(thread: int) -> str | None:
    try:
        name = Path(f"/proc/{thread}/comm").read_bytes()
    except OSError:
        return None
    return name.removesuffix(b"\n").decode(errors="backslashreplace")


def threads_of(pid: int) -> list[int]:
    try:
        return [int(entry.name) for entry in os.scandir(f"/proc/{pid}/task")]
    except OSError:
        return []


def read_usage(thread: int) -> Usage | None:
    """None if the thread is gone."""
    try:
        with open(f"/proc/{thread}/schedstat", "rb", buffering=0) as file:  # noqa: PTH123 (speed)
            return Usage(*map(int, file.read(80).split()))
    except OSError:
        return None


def ignored_signals(status: dict[str, str]) -> int:
    """Those that the kernel drops unless the process is traced, as a mask."""
    caught, ignored = (int(status.get(field, "0"), 16) for field in ("SigCgt", "SigIgn"))
    return ignored | sum(1 << number - 1 for number in _IGNORED_BY_DEFAULT) & ~caught


def family_of(pid: int, agent: int) -> set[int]:
    """The process and its descendants, without the agent and its helpers if they are among them."""
    try:
        family = {pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))}
    except psutil.Error:
        return {pid}
    return family - family_of(agent, 0) if agent in family else family


def read_state(pid: int, thread: int) -> tuple[bytes, int]:
    """The letter that `ps` shows, and the thread's CPU. X is for one that is gone."""
    try:
        descriptor = os.open(f"/proc/{pid}/task/{thread}/stat", os.O_RDONLY)
        try:
            fields = os.read(descriptor, 1024).rpartition(b")")[2].split()
        finally:
            os.close(descriptor)
    except OSError:
        return b"X", -1
    return fields[0], int(fields[_PROCESSOR_FIELD])
