"""Gets a process ready to be sampled, and tells a sink what becomes of its code and threads."""

import os
import time
from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from operator import attrgetter
from pathlib import Path

import psutil

from agent.base.errors import AgentError
from agent.recording.facts import Batch, Header, Sample, Tally
from agent.recording.modules import Module
from agent.recording.sink import Sink
from agent.sampling.subject import new_header
from agent.sampling.target import Target
from agent.targets.image_options import ImageOptions
from agent.targets.process.children import ChildCpuTime
from agent.targets.process.jit_names import JitNames
from agent.targets.process.launch import Command
from agent.targets.process.mapping_tracker import MappingTracker
from agent.targets.process.module_catalog import ModuleCatalog
from agent.targets.process.permission import why_untraceable
from agent.targets.process.process import EXITED, Process
from agent.targets.process.signal_forwarder import SignalForwarder
from agent.targets.process.snapshot import ProcessSource
from agent.targets.process.status import read_status, thread_name
from agent.targets.process.target import ProcessTarget
from agent.targets.process.updates import MappingUpdate, UpdateChannel

_ROWS_PER_FACT = 200
_ELF_32 = b"\x7fELF\x01"


class ProcessSubject:
    def __init__(
        self, process: Process, options: ImageOptions, idle: bool, channel: UpdateChannel
    ) -> None:
        self.exit_status = 0
        self.forwarder: SignalForwarder | None = None
        self._process = process
        self._options = options
        self._idle = idle
        self._channel = channel
        self._tracker = MappingTracker(channel, options.load())
        usage = psutil.Process(process.pid)
        self._children = ChildCpuTime(usage)
        self._jit_names = JitNames(process.pid, usage.create_time())
        self._catalog = ModuleCatalog(options, self._jit_names)
        self._pending_modules: deque[tuple[int, Module]] = deque()
        self._thread_names: dict[int, str] = {}
        self._delivered_until = 0
        self._prepare()

    def header(self, frequency: int) -> Header:
        return new_header(
            name=self._process.name,
            kind="process",
            id=self._process.pid,
            frequency=frequency,
            vcpus=int(read_status(self._process.pid).get("Threads", 1)),
            host_cpus=os.cpu_count() or 0,
            started_monotonic=time.monotonic_ns(),
        )

    def open_target(self) -> Target:
        return ProcessTarget(self._process, self._tracker, self._idle)

    def open_source(self) -> ProcessSource:
        """For snapshots, with the code that the process has now."""
        mappings = self._tracker.prepare(self._process.pid)
        self._read_updates()
        modules = self._catalog.load(MappingUpdate(0, mappings, {}))
        loaded = self._tracker.loaded_modules(mappings)
        return ProcessSource(self._process, self.header(0), modules, loaded)

    def forward_signal(self, number: int) -> None:
        if self.forwarder:
            self.forwarder.forward(number)

    def add_modules(self, sink: Sink) -> None:
        """A sink hears of a module only with the first sample in it."""

    def deliver(self, sink: Sink, batch: Batch, origin: int, ending: str | None) -> None:
        """Each module goes between the samples from before it was mapped and those from after."""
        self._read_updates()
        self._jit_names.refresh(self._delivered_until)
        self._name_threads(sink, batch.samples)
        samples = batch.samples
        # A module that is newer than all of these waits, since older samples may be on their way.
        while (
            self._pending_modules
            and samples
            and self._pending_modules[0][0] - origin <= samples[-1].time
        ):
            since, module = self._pending_modules.popleft()
            if before := bisect_left(samples, since - origin, key=attrgetter("time")):
                self._add(sink, Batch(samples[:before], Tally()))
                samples = samples[before:]
            self._catalog.add(module)
        self._add(sink, Batch(samples, batch.tally))
        self._delivered_until = origin + samples[-1].time if samples else self._delivered_until
        self._children.update()
        if ending is not None:
            self._conclude(sink, origin, ending)

    def _prepare(self) -> None:
        process = self._process
        if isinstance(process, Command):
            program = process.program
            _require_64_bits(program, process.name)
            self._tracker.prepare_files(process.expected_files())
            self._read_updates()
        else:
            program = Path(f"/proc/{process.pid}/exe")
            _require_64_bits(program, process.name)
            files = {mapping.file for mapping in self._tracker.prepare(process.pid)}
            self._read_updates()
            if self._options.elf and not self._catalog.includes_given_image(files):
                raise AgentError(
                    f"{self._image_absent_message()} Give the right file, or leave out --elf"
                )
        if self._options.symbol_files and not self._options.elf:
            self._catalog.apply_symbol_files(program)

    def _read_updates(self) -> None:
        for update in self._channel.receive():
            self._pending_modules.extend(
                (update.time, module) for module in self._catalog.load(update)
            )

    def _add(self, sink: Sink, batch: Batch) -> None:
        stacks = b"".join({sample.stack for sample in batch.samples})
        addresses = sorted(set(array("Q", stacks)))
        self._catalog.announce(sink, addresses)
        self._jit_names.note_sampled(addresses, self._catalog.is_generated)
        sink.add(batch)

    def _name_threads(self, sink: Sink, samples: Sequence[Sample]) -> None:
        threads = {sample.thread for sample in samples}
        names = {thread: name for thread in threads if (name := thread_name(thread))}
        if changed := names.items() - self._thread_names.items():
            sink.add_facts("threads", {str(thread): name for thread, name in changed})
        self._thread_names = names or self._thread_names

    def _conclude(self, sink: Sink, origin: int, ending: str) -> None:
        rows = self._jit_names.rows(origin)
        while some := list(islice(rows, _ROWS_PER_FACT)):
            sink.add_facts("generated", some)
        notes = [*self._catalog.notes, *self._jit_names.notes, *self._jit_names.advice()]
        if ending not in ("", EXITED):
            notes.append(f"Sampling ended early, since the process has {ending}.")
        if self._options.elf and not self._catalog.given_image_found:
            notes.append(self._image_absent_message())
        for note in [*notes, *self._children.notes()]:
            sink.add_facts("note", note)

    def _image_absent_message(self) -> str:
        return f"'{self._process.name}' does not have the code of {self._options.elf} in memory."


@contextmanager
def open_process(
    pid: int | None, command: Sequence[str], images: ImageOptions, idle: bool
) -> Iterator[ProcessSubject]:
    """Attaches to `pid` or launches `command`, which is waited for when the block is left."""
    images.load()
    with ExitStack() as stack:
        process = _attach(pid) if pid else Command(command)
        stack.enter_context(closing(process))
        forwarder = None
        try:
            if isinstance(process, Command):
                forwarder = SignalForwarder(process.pid)
                _require_permission(process.pid, f"'{process.name}'")
            subject = _make_subject(
                process, images, idle, stack.enter_context(closing(UpdateChannel()))
            )
            subject.forwarder = forwarder
            yield subject
        finally:
            status = _wait_and_reap(process, forwarder) if isinstance(process, Command) else 0
        subject.exit_status = status


def _attach(pid: int) -> Process:
    """A thread's id stands for its process."""
    pid = int(read_status(pid).get("Tgid", pid))
    _require_permission(pid, f"process {pid}")
    try:
        return Process(pid)
    except OSError as error:
        raise AgentError(f"cannot sample process {pid}: {error.strerror}") from error


def _make_subject(
    process: Process, images: ImageOptions, idle: bool, channel: UpdateChannel
) -> ProcessSubject:
    try:
        return ProcessSubject(process, images, idle, channel)
    except (psutil.Error, OSError) as error:
        if not process.has_ended():
            raise
        raise AgentError(f"cannot sample '{process.name}': it has exited") from error


def _wait_and_reap(command: Command, forwarder: SignalForwarder | None) -> int:
    command.wait()
    if forwarder:
        forwarder.close()
    return command.reap()


def _require_permission(pid: int, who: str) -> None:
    if reason := why_untraceable(pid):
        raise AgentError(f"cannot sample {who}: {reason}")
    if not Path("/proc/self/schedstat").exists():
        raise AgentError(f"cannot sample {who}: this kernel was built without CONFIG_SCHED_INFO")


def _require_64_bits(program: Path, name: str) -> None:
    with suppress(OSError), program.open("rb") as file:
        if file.read(len(_ELF_32)) == _ELF_32:
            raise AgentError(f"'{name}' is a 32-bit program, and only x86-64 can be profiled")
