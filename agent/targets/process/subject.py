"""Gets a process ready to be sampled, and tells a sink what becomes of its code and threads."""

import os
import time
from array import array
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path

from agent.base.errors import AgentError
from agent.recording.facts import Batch, Header
from agent.recording.sink import Sink
from agent.sampling.subject import new_header
from agent.targets.image_options import ImageOptions
from agent.targets.process.images import Code, Images
from agent.targets.process.launch import Command
from agent.targets.process.maps import code_mappings
from agent.targets.process.memory_watch import ProcessMemoryWatch
from agent.targets.process.module_catalog import ModuleCatalog
from agent.targets.process.permission import why_untraceable
from agent.targets.process.process import EXITED, Process
from agent.targets.process.signal_forwarder import SignalForwarder
from agent.targets.process.snapshot import ProcessSource
from agent.targets.process.status import read_status, threads_of
from agent.targets.process.updates import FileChannel, Update
from agent.targets.process.worker import DumpWorker, ProcessWorker

_ROWS_PER_FACT = 200
_ELF_32 = b"\x7fELF\x01"


class ProcessSubject:
    """A process and its descendants. `idle` and `every_thread` are as for `attach`."""

    def __init__(
        self,
        process: Process,
        options: ImageOptions,
        idle: bool,
        every_thread: bool,
        channel: FileChannel,
    ) -> None:
        self.exit_status = 0
        """Once a command that we launched has been waited for: as `Command.reap` gives it."""
        self.forwarder: SignalForwarder | None = None
        self.process = process
        self._options = options
        self._idle = idle
        self._worker_type = DumpWorker if every_thread else ProcessWorker
        self._channel = channel
        self._images = Images(channel, options.load())
        self._catalog = ModuleCatalog(options)
        self._memory = None if every_thread else ProcessMemoryWatch(process, self._catalog)
        self._thread_names: dict[int, str] = {}
        self._delivered_until = 0
        self._exit_seen = False
        self._prepare()

    def header(self, frequency: int) -> Header:
        return new_header(
            name=self.process.name,
            kind="process",
            id=self.process.pid,
            frequency=frequency,
            vcpus=int(read_status(self.process.pid).get("Threads", 1)),
            host_cpus=os.cpu_count() or 0,
            started_monotonic=time.monotonic_ns(),
        )

    def new_worker(self, duration: int | None) -> ProcessWorker:
        return self._worker_type(self.process, self._images, self._idle, duration)

    def open_source(self) -> ProcessSource:
        """For snapshots, with the code that the process has now."""
        code = self._scan()
        modules = [self._catalog.module(mapping) for mapping, _ in code]
        return ProcessSource(self.process, self.header(0), modules, [each for _, each in code])

    def close(self) -> None:
        if self._memory:
            self._memory.close()

    def command_runs(self) -> bool:
        return isinstance(self.process, Command) and self.process.is_running()

    def forward_signal(self, number: int) -> bool:
        """Returns whether the command was still there to deal with it."""
        if self.forwarder is None or not self.forwarder.is_open or self._exit_seen:
            return False
        self.forwarder.forward(number)
        return True

    def add_modules(self, sink: Sink) -> None:
        """A sink hears of a module only with the first sample in it."""

    def take_in(self, sink: Sink, update: Update) -> None:
        """All that its samples need, before they are delivered."""
        self._catalog.load(self._channel.receive())
        for mapping in update.mappings:
            self._catalog.add(mapping)
        if changed := update.thread_names.items() - self._thread_names.items():
            sink.add_facts("threads", {str(thread): name for thread, name in changed})
        self._thread_names = update.thread_names or self._thread_names

    def deliver(self, sink: Sink, batch: Batch, origin: int, ending: str | None) -> None:
        self._catalog.load(self._channel.receive())
        for names in self._catalog.jit_names.values():
            names.refresh(self._delivered_until)
        stacks = b"".join({sample.stack for sample in batch.samples})
        self._catalog.announce(sink, sorted(set(array("Q", stacks))))
        if self._memory:
            self._memory.deliver(sink)
        sink.add(batch)
        if batch.samples:
            self._delivered_until = origin + batch.samples[-1].time
        if ending is not None:
            self._conclude(sink, origin, ending)

    def _prepare(self) -> None:
        process = self.process
        if isinstance(process, Command):
            program = process.program
            _require_64_bits(program, process.name)
            self._images.prepare_files(process.expected_files())
            self._catalog.load(self._channel.receive())
        else:
            program = Path(f"/proc/{process.pid}/exe")
            _require_64_bits(program, process.name)
            files = {mapping.file for mapping, _ in self._scan()}
            if self._options.elf and not self._catalog.includes_given_image(files):
                raise AgentError(
                    f"{self._image_absent_message()} Give the right file, or leave out --elf"
                )
        if self._options.symbol_files and not self._options.elf:
            self._catalog.apply_symbol_files(program)

    def _scan(self) -> list[Code]:
        pid = self.process.pid
        # The first thread may have ended.
        thread = next(filter(code_mappings, threads_of(pid)), None)
        if thread is None:
            raise AgentError(f"cannot sample '{self.process.name}': it has exited")
        code = [self._images.resolve(pid, thread, mapping) for mapping in code_mappings(thread)]
        self._catalog.load(self._channel.receive())
        return code

    def _conclude(self, sink: Sink, origin: int, ending: str) -> None:
        self._exit_seen = ending == EXITED
        notes = list(self._catalog.notes)
        for names in self._catalog.jit_names.values():
            rows = names.rows(origin)
            while some := list(islice(rows, _ROWS_PER_FACT)):
                sink.add_facts("generated", some)
            notes += names.notes + names.advice()
        if ending not in ("", EXITED):
            notes.append(f"Sampling ended early, since the process has {ending}.")
        if self._options.elf and not self._catalog.given_image_found:
            notes.append(self._image_absent_message())
        for note in notes:
            sink.add_facts("note", note)

    def _image_absent_message(self) -> str:
        return f"'{self.process.name}' does not have the code of {self._options.elf} in memory."


@contextmanager
def open_process(
    pid: int | None,
    command: Sequence[str],
    images: ImageOptions,
    idle: bool,
    every_thread: bool = False,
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
            channel = stack.enter_context(closing(FileChannel()))
            subject = ProcessSubject(process, images, idle, every_thread, channel)
            stack.enter_context(closing(subject))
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
