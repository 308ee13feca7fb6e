"""Writes out the stacks of a single tick or of a guest that has ended, as a debugger would."""

from array import array
from collections import ChainMap, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from agent.base.text import printable
from agent.profile.patterns import is_marker
from agent.recording.code import GUEST_PREFIX, MODULE_PATH, WAKE_UP, Line, Location
from agent.recording.death import Death, describe_line
from agent.recording.facts import Batch, Header, Sample
from agent.recording.modules import Module
from agent.targets.snapshot import Snapshot
from agent.targets.xen.death import find_death
from symbolize.linux.addresses import FILES, MARKERS, TASKS
from symbolize.module_map import ModuleMap
from symbolize.unwind.end import End

if TYPE_CHECKING:
    from agent.recording.source_lines import Lines

_NOT_ENDED = "The guest had not asked to end: it was still running, or Xen had crashed it."
_OUT_OF_MEMORY = ("out of memory", "out_of_memory", "not enough memory", "allocation failure")


class StackDump:
    """A sink."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._notes = list(header.notes)
        self._modules = ModuleMap[Module]()
        self._samples: dict[int, Sample] = {}
        self._thread_names: dict[str, str] = {}
        self._death: Death | None = None

    @classmethod
    def of_snapshot(cls, snapshot: Snapshot) -> "StackDump":
        """Of a preserved domain or a core file."""
        dump = cls(snapshot.header)
        dump._modules = ModuleMap(snapshot.modules)
        dump._death = find_death(snapshot)
        if dump._death is None:
            dump._notes.append(_NOT_ENDED)
        for thread in snapshot.threads:
            stack = array("Q", thread.stack).tobytes()
            dump._samples[thread.id] = Sample(0, thread.id, 0, 0, thread.idle, thread.end, stack)
        return dump

    def add_module(self, module: Module) -> None:
        self._modules.add(module)

    def add_facts(self, kind: str, value: Any) -> None:
        if kind == "threads":
            self._thread_names.update(value)
        elif kind == "note" and value not in self._notes:
            self._notes.append(value)

    def add(self, batch: Batch) -> None:
        self._samples.update((sample.thread, sample) for sample in batch.samples)

    def text(self, with_lines: bool) -> list[str]:
        header = self._header
        label = ", simulated" if header.simulated else ""
        what = "core file" if header.kind == "core" else f"{header.kind} {header.id}"
        lines = [f"{header.name} ({what}{label})"]
        lines += [f"Note: {note}" for note in self._notes]
        sources, failure = self._sources() if with_lines else ({}, "")
        if failure:
            lines.append(f"Note: {failure}.")
        if self._death:
            lines += ["", *_death_lines(self._death)]
        threads = sorted(self._samples) if header.kind == "process" else range(header.vcpus)
        for thread in threads:
            lines += ["", *self._thread_lines(thread, sources)]
        return [printable(line) for line in lines]

    def _thread_lines(self, thread: int, sources: "Lines") -> Iterator[str]:
        who = f"{'Thread' if self._header.kind == 'process' else 'vCPU'} {thread}"
        if name := self._thread_names.get(str(thread)):
            who += f" ({name})"
        sample = self._samples.get(thread)
        if sample is None:
            yield f"{who}: offline, or its registers could not be read"
            return
        state, stack = (
            "idle" if sample.idle else "ended" if self._death else "busy",
            array("Q", sample.stack),
        )
        task = self._locate(stack[-1]) if stack else None
        if task and task.process:
            state += f", in {task.name} (pid {task.process[1]})"
            stack.pop()
        yield f"{who}: {state}"
        for depth, address in enumerate(stack):
            for words in self._describe(address, sources.get(address, ())):
                yield f"  #{depth:<3} {self._place(address)}  {words}".rstrip()
        if sample.end != End.ROOT:
            yield f"  [truncated: {End(sample.end).reason}]"

    def _locate(self, address: int) -> Location:
        module = self._modules.at(address)
        return module.locate(address) if module else Location(address)

    def _place(self, address: int) -> str:
        """A Linux guest's user code is known by its file, and not by where that was mapped."""
        if self._header.kind == "process" or not FILES <= address < TASKS:
            return f"{address:#010x}"
        location = self._locate(address)
        in_file = location.module and address < MARKERS
        return f"{location.link_address:#18x}" if in_file else " " * 18

    def _describe(self, address: int, sources: tuple[Line, ...]) -> Iterator[str]:
        module = self._modules.at(address)
        function = module.function_at(address) if module else None
        if module is None or function is None:
            yield _within(module).lstrip() if module else ""
            return
        for inlined in sources[:-1]:
            yield f"{inlined.function} (inlined){_at(inlined.file, inlined.line)}"
        place = (sources[-1].file, sources[-1].line) if sources else module.line_at(address)
        if is_marker(function.name) and function.name != WAKE_UP:
            yield function.name
            return
        where = _at(*place) or _within(module)
        yield f"{function.name}+{address - module.bias - function.start:#x}{where}"

    def _sources(self) -> tuple["Lines", str]:
        """The lines of every address in the stacks, and why some are missing, if they are."""
        from agent.recording.source_lines import resolve_in_child

        wanted = defaultdict(set)
        for sample in self._samples.values():
            for address in array("Q", sample.stack):
                if module := self._modules.at(address):
                    wanted[module].add(address)
        found, failure = resolve_in_child(wanted)
        return dict(ChainMap(*found.values())), failure


def _death_lines(death: Death) -> Iterator[str]:
    yield f"The guest {death.words}."
    if any(sign in death.cause.lower() for sign in _OUT_OF_MEMORY):
        yield "To see what filled its memory, run `heap` in place of `dump`."
    if death.backtrace:
        yield from ("", "The exception's backtrace:")
        yield from (f"  #{n:<3} {describe_line(line)}" for n, line in enumerate(death.backtrace))


def _within(module: Module) -> str:
    """A Linux guest has many files and modules."""
    path = str(module.path)
    if path.startswith(GUEST_PREFIX):
        return f"  in {path.removeprefix(GUEST_PREFIX)}"
    return f"  in {module.label}" if path == MODULE_PATH else ""


def _at(file: str, line: int) -> str:
    return f"  at {file}:{line}" if file else ""
