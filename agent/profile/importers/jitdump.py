"""Names code that was generated at run time, from a jitdump file."""

from functools import cache
from pathlib import Path

from agent.base.errors import AgentError
from agent.profile.model import Profile
from agent.profile.rename import TargetKey, relocate
from agent.recording.code import JIT_LABEL, Function, Line, Location, ModuleInfo
from agent.recording.modules import MAX_TEXT
from symbolize.names.jitdump import JitCode, JitDump


def name_jitted(profile: Profile, path: Path) -> Profile:
    """Give each nameless frame the function that was at its address when it was sampled."""
    if len({(thread.name, thread.id) for thread in profile.threads}) > 1:
        raise AgentError(
            f"{path} describes one program, not several. Report on its recording alone"
        )
    dump = JitDump(path)
    placed = dump.refresh()
    if not placed:
        raise AgentError(f"{path} describes no code. Is it the jit-PID.dump of the profiled run?")
    start, end = min(code.address for code in placed), max(code.end for code in placed)
    module = ModuleInfo(str(path.absolute()), start, end, label=JIT_LABEL)
    header = profile.header
    to_monotonic = header.started_monotonic - header.started

    @cache
    def name(code: JitCode, address: int) -> Location:
        return _location(module, code, address)

    def locate(target: TargetKey, time: int, location: Location) -> Location:
        if location.function:
            return location
        if header.started_monotonic:
            code = dump.code_at(location.address, time + to_monotonic)
        else:
            code = dump.sole_code_at(location.address)
        return name(code, location.address) if code else location

    return relocate(profile, locate, sorted(code.time - to_monotonic for code in placed))


def _location(module: ModuleInfo, code: JitCode, address: int) -> Location:
    name = code.name[:MAX_TEXT]
    _, file, line = code.lines[0] if code.lines else (0, "", 0)
    function = Function(name, name, code.address, len(code.code), file, line)
    found = code.line_at(address)
    lines = (Line(name, found.file, found.line),) if found else ()
    return Location(address, module, function, lines)
