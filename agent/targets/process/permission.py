"""Says why a process cannot be traced."""

import os
import time
from pathlib import Path

from agent.targets.process.status import read_status

_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")
_SCOPE_ADVICE = {
    1: "lets you trace only what you launch. Launch it with `unikprof-agent -- COMMAND`, use "
    "sudo, or run `sudo sysctl kernel.yama.ptrace_scope=0`",
    2: "lets only root trace. Use sudo",
    3: "forbids all tracing until the next boot",
}
# Another agent traces a thread for moments only.
_TRACER_CHECKS, _TRACER_CHECK_SECONDS = 10, 0.003


def why_untraceable(pid: int) -> str | None:
    """The cause and what to try, or None if nothing is in the way."""
    status = read_status(pid)
    if not status:
        return "there is no such process"
    if status["State"].startswith("Z") and status["Threads"] == "1":
        return "it has exited"
    if pid == os.getpid():
        return "it is this agent"
    if "VmSize" not in status and status["Threads"] == "1":
        return "it is a kernel thread. Use perf record"
    if tracer := _persistent_tracer(pid):
        name = read_status(tracer).get("Name", "unknown")
        return f"another tracer has it (process {tracer}, {name}). Detach that first"
    return why_forbidden(pid)


def why_forbidden(pid: int) -> str | None:
    """The same, for a process that may have a tracer."""
    try:
        # Opening this takes the same right as tracing does.
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except PermissionError:
        status = read_status(pid)
        # An exiting process has no memory, and its files in /proc then belong to root.
        return _explain(pid, status) if "VmSize" in status else None
    except OSError:
        pass
    return None


def _persistent_tracer(pid: int) -> int:
    for _ in range(_TRACER_CHECKS):
        tracer = int(read_status(pid).get("TracerPid", 0))
        if not tracer:
            break
        time.sleep(_TRACER_CHECK_SECONDS)
    return tracer


def _explain(pid: int, status: dict[str, str]) -> str:
    scope = int(_SCOPE.read_text()) if _SCOPE.exists() else 0
    if os.geteuid() != 0 and scope < max(_SCOPE_ADVICE):
        if others := set(map(int, status["Uid"].split())) - {os.geteuid()}:
            return f"it belongs to another user (uid {min(others)}). Use sudo"
        if Path(f"/proc/{pid}/mem").stat().st_uid != os.geteuid():
            return "it has gained privileges or has forbidden tracing. Use sudo"
    if scope in _SCOPE_ADVICE and (scope == max(_SCOPE_ADVICE) or os.geteuid() != 0):
        return f"the kernel's ptrace scope is {scope}, which {_SCOPE_ADVICE[scope]}"
    return (
        "tracing it needs CAP_SYS_PTRACE, or a security module forbids it. Use sudo, "
        "or in a container add that capability"
    )
