"""Replays a trace's events to learn when each task lived and ran. Times are in nanoseconds."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from agent.profile.importers.lwt_trace.packets import Event, Op, read_ring

FULFILLED, FAILED, UNFINISHED = "fulfilled", "failed", "unfinished"

_KIND_NAMES = """Wait Task Bind Try Choose Pick Join Map Condition
On_success On_failure On_termination On_any Ignore_result Async"""
_KINDS = dict(enumerate(_KIND_NAMES.split()))
_NO_TASK = -1
# A program's claim that a task will end is sent as this label, which names nothing.
_SHOULD_RESOLVE = "__should_resolve"
# Not every switch has an event of its own, but the first field of these is the running task.
_FROM_RUNNING_TASK = set(Op) - {Op.BECOMES, Op.LABEL, Op.GC, Op.TRY_READ}


@dataclass(eq=False, slots=True)
class Task:
    """One Lwt promise."""

    id: int
    kind: str = "unknown"
    created: int | None = None
    """None if it is older than the trace."""
    parent: int | None = None
    label: str = ""
    end: int = 0
    """When it was resolved, or else the end of the trace."""
    outcome: str = UNFINISHED
    error: str = ""
    running: int = 0
    merged_into: int | None = None
    should_resolve: bool = False

    @property
    def title(self) -> str:
        return self.label or f"(unlabelled {self.kind})"

    @property
    def lifetime(self) -> int:
        return self.end - (self.created or 0)

    @property
    def seen_whole(self) -> bool:
        """Whether the trace saw both ends of it. If not, `lifetime` is a lower bound."""
        return self.created is not None and self.outcome != UNFINISHED


class Span(NamedTuple):
    start: int
    end: int
    task: Task | None = None


@dataclass
class Trace:
    """Times count from the first event."""

    name: str
    notes: list[str]
    events: int
    duration: int = 0
    tasks: list[Task] = field(default_factory=list)
    runs: list[Span] = field(default_factory=list)
    """Which task ran when. A span without a task is a wait for work."""
    collections: list[Span] = field(default_factory=list)
    labels: list[tuple[int, Task, str]] = field(default_factory=list)
    counters: list[tuple[int, str, int]] = field(default_factory=list)
    """A time, a name and the value from then on."""

    @property
    def time_spent(self) -> dict[str, int]:
        """Splits the whole duration."""
        spent = {
            "tasks": sum(task.running for task in self.tasks),
            "gc": sum(span.end - span.start for span in self.collections),
            "waiting": sum(span.end - span.start for span in self.runs if span.task is None),
        }
        return spent | {"between_tasks": self.duration - sum(spent.values())}


def load_trace(path: Path) -> Trace:
    ring = read_ring(path)
    state = _Replay(Trace(ring.name, ring.notes, len(ring.events)))
    for event in ring.events:
        state.step(event, event.time - ring.events[0].time)
    return state.finish()


class _Replay:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._tasks: dict[int, Task] = {}
        self._successors: dict[int, int] = {}
        self._counters: Counter[str] = Counter()
        self._running: int | None = None
        self._now = 0

    def step(self, event: Event, time: int) -> None:
        # A buffer that was copied while in use can hold a stale time.
        time = max(time, self._now)
        if event.op == Op.GC:
            # The event is written when the collection ends.
            start = max(time - event.fields[0], self._now)
            self._run_until(start)
            self._trace.collections.append(Span(start, time))
            self._now = time
            return
        self._run_until(time)
        if event.op in _FROM_RUNNING_TASK:
            self._running = event.fields[0]
        self._apply(event)

    def finish(self) -> Trace:
        self._trace.duration = self._now
        self._trace.tasks = [task for task in self._tasks.values() if task.id != _NO_TASK]
        for task in self._trace.tasks:
            last = self._current(task.id)
            task.outcome, task.error = last.outcome, last.error
            task.end = self._now if last.outcome == UNFINISHED else last.end
            task.end = max(task.end, task.created or 0)
        return self._trace

    def _apply(self, event: Event) -> None:
        match event.op, event.fields:
            case Op.CREATES, (parent, child, kind) if child not in self._tasks:
                creator = None if parent == _NO_TASK else self._current(parent).id
                self._tasks[child] = Task(child, _KINDS.get(kind, "unknown"), self._now, creator)
            case Op.FULFILLS | Op.FAILS, (_, promise):
                self._resolve(self._current(promise), event)
            case Op.BECOMES, (old, new) if _NO_TASK not in (old, new):
                self._merge(self._current(old), self._current(new))
            case Op.LABEL, (thread,) if thread != _NO_TASK:
                self._label(self._current(thread), event.text)
            case Op.INCREASE, (_, amount):
                self._count(event.text, self._counters[event.text] + amount)
            case Op.COUNTER, (_, value):
                self._count(event.text, value)

    def _current(self, task_id: int) -> Task:
        """The task that this id stands for, after every merge so far."""
        path = []
        while task_id in self._successors:
            path.append(task_id)
            task_id = self._successors[task_id]
        # A recursive loop merges once a turn, so chains must not be walked twice.
        self._successors.update(dict.fromkeys(path, task_id))
        if task_id not in self._tasks:
            self._tasks[task_id] = Task(task_id)
        return self._tasks[task_id]

    def _run_until(self, time: int) -> None:
        start, self._now = self._now, time
        if self._running is None or time == start:
            return
        task = None if self._running == _NO_TASK else self._current(self._running)
        if task:
            if task.outcome != UNFINISHED:
                return
            task.running += time - start
        runs = self._trace.runs
        if runs and runs[-1].task is task and runs[-1].end == start:
            start = runs.pop().start
        runs.append(Span(start, time, task))

    def _resolve(self, task: Task, event: Event) -> None:
        if task.outcome == UNFINISHED:
            task.outcome = FAILED if event.op == Op.FAILS else FULFILLED
            task.end, task.error = self._now, event.text

    def _merge(self, old: Task, new: Task) -> None:
        if old is not new and old.outcome == UNFINISHED:
            old.merged_into = self._successors[old.id] = new.id
            if new.outcome != UNFINISHED:
                # It takes a result that is there already, so it ends now and not back then.
                del self._successors[old.id]
                old.outcome, old.error, old.end = new.outcome, new.error, self._now

    def _label(self, task: Task, text: str) -> None:
        if text == _SHOULD_RESOLVE:
            task.should_resolve = True
        else:
            task.label = task.label or text
            self._trace.labels.append((self._now, task, text))

    def _count(self, name: str, value: int) -> None:
        self._counters[name] = value
        self._trace.counters.append((self._now, name, value))
