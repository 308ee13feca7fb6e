"""The sampler of a process tree, as a worker."""

import os
import pickle
import sys
from collections import deque
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor

from agent.base.clock import Clock
from agent.base.errors import AgentError
from agent.base.units import SECOND
from agent.supervise.worker import SLICE, Worker, shared_integer
from agent.targets.process.call_tracer import CallTracer
from agent.targets.process.collector import Collector
from agent.targets.process.images import Images
from agent.targets.process.launch import Command
from agent.targets.process.maps import code_mappings
from agent.targets.process.perf_events import Access, draw_period, granted_access
from agent.targets.process.perf_sampler import PerfSampler
from agent.targets.process.process import EXITED, Process, wake_promptly
from agent.targets.process.sampler import ProcessSampler
from agent.targets.process.sleepers import Sleepers
from agent.targets.process.status import family_of, threads_of
from agent.targets.process.stop import stop_threads
from agent.targets.process.tree import ProcessTree
from agent.targets.process.updates import Update

NO_PERF_EVENTS = (
    "perf events are forbidden, and without them only a command that the agent starts can be "
    "sampled unharmed. Use sudo, or run `sudo sysctl kernel.perf_event_paranoid=0`"
)

# While the parent takes nothing, we keep this many slices.
_MAX_UPDATES = 600
_RELEASE_PATIENCE = 5 * SECOND
_SWITCH_SECONDS = 0.0005


class ProcessWorker(Worker):
    """Its results are pickled lists of `Update`, with times that count from `origin`.

    The sampler has a thread of its own, since a traced command needs it even while the guardian
    is stopped, and since it may be busy with a new image for longer than a worker may be silent.
    """

    def __init__(self, process: Process, images: Images, idle: bool, duration: int | None) -> None:
        super().__init__(Clock(), duration)
        self.origin = self.clock.now()
        self._process = process
        self._images = images
        self._idle = idle
        self._agent = os.getpid()
        self._samplers = shared_integer()
        self._updates: deque[Update] = deque()
        self._stopping = False
        self._sampler: ProcessSampler | None = None
        self._sampling: Future[str] | None = None
        self._thread = ThreadPoolExecutor(1)

    def descriptors(self) -> Collection[int]:
        return [*self._process.descriptors(), self._images.descriptor]

    def begin(self, frequency: int) -> None:
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._samplers[0] += 1
        self._sampler = self._thread.submit(self._open, frequency).result()
        self._sampling = self._thread.submit(self._sample, self._sampler)
        self._process.begin_sampling()
        self.count_duration_from(self.clock.now())

    def work(self, frequency: int) -> bytes:
        assert self._sampler and self._sampling
        try:
            self.ending = self._sampling.result(SLICE / SECOND)
        except TimeoutError:
            self._sampler.keep_up()
        return self._take()

    def end(self) -> bytes:
        self._stopping = True
        self._thread.shutdown()
        self._process.end_sampling()
        return self._take()

    def rescue(self) -> None:
        """A huge image may be what stalled the sampler."""
        for pid in (
            family_of(self._process.pid, self._agent) if self._process.sampler_died() else ()
        ):
            for mapping in code_mappings(pid):
                self._images.resolve(pid, pid, mapping)

    def _take(self) -> bytes:
        return pickle.dumps([self._updates.popleft() for _ in range(len(self._updates))])

    def _collector(self, frequency: int) -> Collector:
        tree = ProcessTree(self._process.pid, self._agent, self._images)
        return Collector(tree, draw_period(frequency), self.origin, self.clock.now())

    def _open(self, frequency: int) -> ProcessSampler:
        collector, access = self._collector(frequency), granted_access()
        launching = isinstance(self._process, Command) and self._samplers[0] == 1
        if launching and access < Access.KERNEL_MODE:
            wake_promptly()
            return CallTracer(collector)
        if access == Access.NOTHING:
            raise AgentError(f"cannot sample '{self._process.name}': {NO_PERF_EVENTS}")
        try:
            return PerfSampler(collector, access, launching)
        except OSError as error:
            raise AgentError(
                f"cannot sample '{self._process.name}' with perf events: {error.strerror}. "
                "Raise `ulimit -n` and `ulimit -l`, or use sudo"
            ) from error

    def _sample(self, sampler: ProcessSampler) -> str:
        """Returns why it ended."""
        now = taken_at = self.clock.now()
        sleepers, ending = Sleepers(sampler, self._idle, now), None
        try:
            while ending is None:
                stop_at = self.stop_at or 2**62
                if self._process.has_ended():
                    ending = EXITED
                elif self._stopping or now >= stop_at:
                    ending = ""
                sampler.run(
                    now if ending is not None else min(sleepers.deadline, taken_at + SLICE, stop_at)
                )
                now = self.clock.now()
                if now >= sleepers.deadline:
                    sleepers.look()
                if now >= taken_at + SLICE or ending is not None:
                    if ending is None:
                        ending = self._process.untraceable_ending() or None
                    self._hand_over(sampler.collector.take(now, last=ending is not None))
                    taken_at = now
        finally:
            self._release(sampler, may_wait=ending == "")
        return ending

    def _release(self, sampler: ProcessSampler, may_wait: bool) -> None:
        """At the end of --duration nobody is in a hurry, since the command is waited for anyway."""
        insist_at = self.clock.now() + _RELEASE_PATIENCE
        while not sampler.release(insist=(now := self.clock.now()) > insist_at):
            if may_wait and not self._stopping:
                insist_at = now + _RELEASE_PATIENCE
            elif now > insist_at + SECOND:
                return

    def _hand_over(self, update: Update) -> None:
        if len(self._updates) >= _MAX_UPDATES:
            tally = update.batch.tally
            tally.ticks, tally.missed_ticks = 0, tally.ticks + tally.missed_ticks
            tally.unsampled_time = tally.cpu_time
            update.batch.samples.clear()
        self._updates.append(update)


class DumpWorker(ProcessWorker):
    """Takes one sample of each of the first process's threads, and ends."""

    def begin(self, frequency: int) -> None:
        self._process.begin_sampling()
        collector, pid = self._collector(frequency), self._process.pid
        member = collector.tree.add(pid, self._process.name, [])
        member.must_scan = True
        for thread in threads_of(pid)[-1:]:
            member.reader(thread)
        with stop_threads(pid) as stop:
            for thread, registers in stop.registers.items():
                if stack := member.reader(thread).read(thread, registers):
                    if thread in stop.asleep:
                        collector.add_idle(self.clock.now(), member, thread, stack, 0)
                    else:
                        collector.add(self.clock.now(), member, thread, stack)
        self._updates.append(collector.take(self.clock.now(), last=True))
        self.ending = EXITED if self._process.has_ended() else ""
