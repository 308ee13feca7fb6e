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
from agent.sampling.samplers import Sampling
from agent.sampling.source import Sink, new_header
from agent.sampling.target import Target
from agent.targets.image_options import ImageOptions
from agent.targets.process.code import Wire
from agent.targets.process.generated import Generated
from agent.targets.process.launch import Command
from agent.targets.process.layout import Layout
from agent.targets.process.library import Library
from agent.targets.process.permission import obstacle, read_status
from agent.targets.process.process import EXITED, Process, thread_name
from agent.targets.process.relay import Relay
from agent.targets.process.target import ProcessTarget

_ROWS_A_FACT = 200
_ELF_32 = b"\x7fELF\x01"
# Children are not followed, which is worth a note once they use this share of the CPU time.
_NOTABLE_CHILDREN = 0.2
_NOTABLE_SECONDS = 0.05


class ProcessSubject:
    def __init__(self, process: Process, options: ImageOptions, idle: bool, wire: Wire) -> None:
        self.exit_status = 0
        self.relay: Relay | None = None
        self._process = process
        self._options = options
        self._idle = idle
        self._wire = wire
        self._layout = Layout(wire, options.load())
        self._usage = psutil.Process(process.pid)
        self._children_time, self._own_time = 0.0, 0.0
        self._first_times = self._usage.cpu_times()
        self._live_children_before = self._time_of_live_children()
        self._generated = Generated(process.pid, self._usage.create_time())
        self._library = Library(options, self._generated)
        self._coming: deque[tuple[int, Module]] = deque()
        self._thread_names: dict[int, str] = {}
        self._delivered = 0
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
        return ProcessTarget(self._process, self._layout, self._idle)

    def forward_signal(self, number: int) -> None:
        if self.relay:
            self.relay.forward(number)

    def introduce(self, sink: Sink) -> None:
        """A sink hears of a module only with the first sample in it."""

    def deliver(self, sink: Sink, batch: Batch, sampling: Sampling) -> None:
        """Each module goes between the samples from before it was mapped and those from after."""
        self._read_news()
        self._generated.refresh(self._delivered)
        self._name_threads(sink, batch.samples)
        samples, origin = batch.samples, sampling.origin
        # A module that is newer than all of these waits, since older samples may be on their way.
        while self._coming and samples and self._coming[0][0] - origin <= samples[-1].time:
            since, module = self._coming.popleft()
            if before := bisect_left(samples, since - origin, key=attrgetter("time")):
                self._add(sink, Batch(samples[:before], Tally()))
                samples = samples[before:]
            self._library.show(module)
        self._add(sink, Batch(samples, batch.tally))
        self._delivered = origin + samples[-1].time if samples else self._delivered
        self._follow_children()
        if sampling.ending is not None:
            self._conclude(sink, sampling)

    def _prepare(self) -> None:
        process = self._process
        if isinstance(process, Command):
            program = process.program
            _require_64_bits(program, process.name)
            self._layout.prepare_files(process.expected_files())
            self._read_news()
        else:
            program = Path(f"/proc/{process.pid}/exe")
            _require_64_bits(program, process.name)
            files = {placement.file for placement in self._layout.prepare(process.pid)}
            self._read_news()
            if self._options.elf and not self._library.holds_extra(files):
                raise AgentError(f"{self._absent_image()} Give the right file, or leave out --elf")
        if self._options.symbol_files and not self._options.elf:
            self._library.name_program(program)

    def _read_news(self) -> None:
        for news in self._wire.receive():
            self._coming.extend((news.time, module) for module in self._library.take_in(news))

    def _add(self, sink: Sink, batch: Batch) -> None:
        stacks = b"".join({sample.stack for sample in batch.samples})
        addresses = sorted(set(array("Q", stacks)))
        self._library.tell(sink, addresses)
        self._generated.watch(addresses, self._library.is_generated)
        sink.add(batch)

    def _name_threads(self, sink: Sink, samples: Sequence[Sample]) -> None:
        threads = {sample.thread for sample in samples}
        names = {thread: name for thread in threads if (name := thread_name(thread))}
        if changed := names.items() - self._thread_names.items():
            sink.add_facts("threads", {str(thread): name for thread, name in changed})
        self._thread_names = names or self._thread_names

    def _follow_children(self) -> None:
        try:
            now, first = self._usage.cpu_times(), self._first_times
        except psutil.Error:
            return
        self._own_time = now.user + now.system - first.user - first.system
        self._children_time = now.children_user + now.children_system
        self._children_time -= first.children_user + first.children_system

    def _time_of_live_children(self) -> float:
        """Linux adds a child's time to its parent's only once the child is reaped."""
        try:
            return sum(sum(child.cpu_times()[:4]) for child in self._usage.children(recursive=True))
        except psutil.Error:
            return 0.0

    def _conclude(self, sink: Sink, sampling: Sampling) -> None:
        rows = self._generated.rows(sampling.origin)
        while some := list(islice(rows, _ROWS_A_FACT)):
            sink.add_facts("generated", some)
        notes = [*self._library.notes, *self._generated.notes, *self._generated.advice()]
        if sampling.ending not in ("", EXITED):
            notes.append(f"Sampling ended early, since the process has {sampling.ending}.")
        if self._options.elf and not self._library.extra_was_found:
            notes.append(self._absent_image())
        self._children_time += self._time_of_live_children() - self._live_children_before
        if self._children_time > max(_NOTABLE_CHILDREN * self._own_time, _NOTABLE_SECONDS):
            notes.append(
                f"Its child processes used {self._children_time:.1f} s of CPU time, which is not "
                "in this profile. Launch the program that does the work, or give its --pid."
            )
        for note in notes:
            sink.add_facts("note", note)

    def _absent_image(self) -> str:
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
        relay = None
        try:
            if isinstance(process, Command):
                relay = Relay(process.pid)
                _require_permission(process.pid, f"'{process.name}'")
            subject = _make_subject(process, images, idle, stack.enter_context(closing(Wire())))
            subject.relay = relay
            yield subject
        finally:
            status = _see_out(process, relay) if isinstance(process, Command) else 0
        subject.exit_status = status


def _attach(pid: int) -> Process:
    """A thread's id stands for its process."""
    pid = int(read_status(pid).get("Tgid", pid))
    _require_permission(pid, f"process {pid}")
    try:
        return Process(pid)
    except OSError as error:
        raise AgentError(f"cannot sample process {pid}: {error.strerror}") from error


def _make_subject(process: Process, images: ImageOptions, idle: bool, wire: Wire) -> ProcessSubject:
    try:
        return ProcessSubject(process, images, idle, wire)
    except (psutil.Error, OSError) as error:
        if not process.has_ended():
            raise
        raise AgentError(f"cannot sample '{process.name}': it has exited") from error


def _see_out(command: Command, relay: Relay | None) -> int:
    command.wait()
    if relay:
        relay.close()
    return command.reap()


def _require_permission(pid: int, who: str) -> None:
    if reason := obstacle(pid):
        raise AgentError(f"cannot sample {who}: {reason}")
    if not Path("/proc/self/schedstat").exists():
        raise AgentError(f"cannot sample {who}: this kernel was built without CONFIG_SCHED_INFO")


def _require_64_bits(program: Path, name: str) -> None:
    with suppress(OSError), program.open("rb") as file:
        if file.read(len(_ELF_32)) == _ELF_32:
            raise AgentError(f"'{name}' is a 32-bit program, and only x86-64 can be profiled")
