"""Reads what /proc says of a process or a thread."""

from pathlib import Path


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
