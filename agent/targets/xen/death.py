"""Finds out why a guest ended, from a snapshot of its preserved domain or its core file."""

import re

from agent.recording.code import KERNEL_LABEL, Line
from agent.recording.death import Death
from agent.recording.modules import MAX_TEXT, Module
from agent.targets.snapshot import Snapshot
from hypercall.domains import describe_reason
from symbolize.death.cause import Cause, find_cause
from symbolize.linux.roles import is_panic
from symbolize.module_map import ModuleMap
from symbolize.snapshot import Thread
from symbolize.x86_64.registers import Register

_SCHEDOP_SHUTDOWN = 2
_MAX_FRAMES = 256
# The number of sched_op is loaded, and soon after comes vmcall, vmmcall or PV's syscall.
_SCHED_OP_CALL = re.compile(rb"\xb8\x1d\0\0\0.*(\x0f\x01[\xc1\xd9]|\x0f\x05)", re.S)
_CODE_EXAMINED = 48
_UNASKED = "a triple fault or another error that Xen saw, which `xl dmesg` may name"


def find_death(snapshot: Snapshot) -> Death | None:
    """None if nothing shows that it has ended. A core file does not say, but its registers may."""
    if snapshot.modules[0].label == KERNEL_LABEL:
        return _death_of_linux(snapshot)
    requests = ((thread, _requested_end(snapshot, thread)) for thread in snapshot.threads)
    thread, requested = next(((t, ending) for t, ending in requests if ending), (None, ""))
    ending, module = snapshot.ending or requested, snapshot.modules[0]
    if not ending:
        return None
    thread = thread or min(snapshot.threads, key=lambda each: each.idle, default=None)
    if thread is None:
        return Death(ending)
    stack = tuple(_line(module, address) for address in thread.stack[:_MAX_FRAMES])
    cause = None
    if not requested and ending in ("crashed", "rebooted"):
        cause = Cause(_UNASKED)
    elif module.image:
        cause = find_cause(module.image, snapshot.memory.read, thread.stack)
    if cause is None:
        return Death(ending, stack=stack)
    blamed = stack[cause.frame :][:1] if cause.frame is not None else ()
    words = "".join([cause.words, *(f" in {line.function}" for line in blamed)])
    backtrace = (Line(*place) for place in cause.backtrace[:_MAX_FRAMES])
    return Death(ending, words[:MAX_TEXT], tuple(backtrace), stack)


def _death_of_linux(snapshot: Snapshot) -> Death | None:
    modules = ModuleMap(snapshot.modules)
    stacks = [
        tuple(_line(modules.at(address), address) for address in thread.stack[:_MAX_FRAMES])
        for thread in snapshot.threads
    ]
    for stack in stacks:
        if any(is_panic(line.function) for line in stack):
            return Death(snapshot.ending or "crashed", "a kernel panic", stack=stack)
    return Death(snapshot.ending) if snapshot.ending else None


def _requested_end(snapshot: Snapshot, thread: Thread) -> str:
    """If the vCPU stands just after the hypercall that shuts a guest down, with which reason."""
    registers, read = thread.registers, snapshot.memory.read
    code = read(registers[Register.RIP] - _CODE_EXAMINED, _CODE_EXAMINED) or b""
    call = _SCHED_OP_CALL.search(code)
    if not (call and call.end() == len(code) and registers[Register.RDI] == _SCHEDOP_SHUTDOWN):
        return ""
    reason = read(registers[Register.RSI], 4)
    return describe_reason(int.from_bytes(reason, "little")) if reason else ""


def _line(module: Module | None, address: int) -> Line:
    if module is None:
        return Line(f"{address:#x}", "", 0)
    function = module.function_at(address)
    return Line(function.name if function else f"{address:#x}", *module.line_at(address))
