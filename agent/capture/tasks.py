"""Groups the tasks of one snapshot or of several, and records each group as a sample."""

from array import array
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from agent.base.units import SECOND
from agent.capture.heap import Labels, ocaml_program
from agent.recording.code import NEVER_MOVED, ONLY_GREW, WAITS_LABEL, Function
from agent.recording.facts import TASKS, WAIT_TIME, Batch, Header, Sample, Tally
from agent.recording.modules import MAX_TEXT
from agent.recording.sink import Sink
from agent.targets.snapshot import Snapshot
from symbolize.ocaml.heap.analysis import Progress
from symbolize.ocaml.lwt.sites import find_lwt
from symbolize.ocaml.lwt.tasks import Task, find_tasks
from symbolize.unwind.end import End

# Not canonical, so no real code is there.
_LABELS_START = 0x0200_0000_0000_0000
# Between two snapshots, a new task may have been promoted in an old one's place.
_FEWEST_TO_MARK = 3


class _Key(NamedTuple):
    wait: str
    stack: tuple[int, ...]
    end: End


@dataclass
class _Group:
    time: int = 0
    sightings: int = 0
    """In how many snapshots it had any task."""
    first_count: int = 0
    has_moved: bool = False
    """Whether any of its tasks has ever gone on."""
    # The rest are of the latest snapshot.
    count: int = 0
    old: set[int] = field(default_factory=set)
    young: set[int] = field(default_factory=set)
    deadlines: list[int] = field(default_factory=list)

    def update(self, tasks: list[Task]) -> None:
        old = {task.address for task in tasks if not task.is_young}
        young = {task.address for task in tasks if task.is_young}
        is_promotion = len(self.young - young) <= len(old - self.old)
        self.has_moved |= len(tasks) < self.count or not (self.old <= old and is_promotion)
        self.sightings += bool(tasks)
        self.count, self.old, self.young = len(tasks), old, young
        self.deadlines = [task.wait.deadline for task in tasks if task.wait.deadline is not None]


class TaskGroups:
    """With `repeated`, a group weighs the time for which its tasks waited, and not their number."""

    def __init__(self, glance: Snapshot, repeated: bool) -> None:
        self.snapshots = 0
        self._repeated = repeated
        self._header, self._modules = glance.header, glance.modules
        self._lwt = find_lwt(ocaml_program(glance).runtime.image)
        self._groups: dict[_Key, _Group] = defaultdict(_Group)
        self._notes = [*glance.header.notes]
        self._tally = Tally()
        self._duration = 0
        if glance.ending:
            self._notes.append(f"it had {glance.ending}")
        if not self._lwt:
            self._notes.append("the image has no Lwt that can be read, so only fibers are shown")

    def add(self, snapshot: Snapshot, progress: Progress) -> None:
        tasks, notes = find_tasks(ocaml_program(snapshot), self._lwt, progress)
        found: dict[_Key, list[Task]] = {key: [] for key in self._groups}
        for task in tasks:
            wait = f"{task.wait.kind} {task.wait.name}".rstrip()[: MAX_TEXT // 2]
            found.setdefault(_Key(wait, task.stack, task.end), []).append(task)
        for key, members in found.items():
            self._groups[key].update(members)
            if not self.snapshots:
                self._groups[key].first_count = len(members)
        self._notes += [note for note in notes if note not in self._notes]
        self.snapshots += 1
        if snapshot.pause:
            self._tally.add_pause(snapshot.pause)

    def pass_time(self, time: int) -> None:
        """The latest snapshot stands for this long."""
        self._duration += time
        for group in self._groups.values():
            group.time += time * group.count

    def header(self) -> Header:
        event = WAIT_TIME if self._repeated else TASKS
        return replace(self._header, frequency=0, events=(event,), notes=tuple(self._notes))

    def record(self, sink: Sink) -> None:
        labels: dict[tuple[str, str], int] = {}

        def label(name: str, key: str = "") -> int:
            return labels.setdefault((name, key), _LABELS_START + len(labels))

        samples = []
        for (wait, stack, end), group in self._groups.items():
            due = "" if self._repeated else _due(group.deadlines)
            addresses = [label(f"[{wait}{due}]", f"[{wait}]" if due else ""), *stack]
            if mark := self._mark(group):
                addresses.append(label(mark))
            if weight := group.time if self._repeated else group.count:
                samples.append(Sample(0, 0, weight, 0, False, end, array("Q", addresses).tobytes()))
        functions = [Function(name, "", at, 1, key=key) for (name, key), at in labels.items()]
        last = _LABELS_START + len(labels)
        for module in self._modules:
            sink.add_module(module)
        sink.add_module(
            Labels(WAITS_LABEL, _LABELS_START, last, label=WAITS_LABEL, functions=functions)
        )
        if self._repeated:
            sink.add_facts("snapshots", [self.snapshots, self._duration])
        sink.add(Batch(samples, self._tally))

    def _mark(self, group: _Group) -> str:
        if group.has_moved or group.sightings < _FEWEST_TO_MARK:
            return ""
        return NEVER_MOVED if group.count == group.first_count else ONLY_GREW


def _due(deadlines: list[int]) -> str:
    if not deadlines:
        return ""
    times = dict.fromkeys(f"{time / SECOND:,.1f} s" for time in (min(deadlines), max(deadlines)))
    return f", due at {' to '.join(times)} on the guest's clock"
