"""Self and total time by function, group or Lwt task, and between callers and callees."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from agent.profile import column_ops
from agent.profile.groups import image_group, library_group, module_group
from agent.profile.numbering import Numbering
from agent.profile.view import IDLE, NO_STACK, TRUNCATED, Frame, View
from agent.recording.code import XEN
from agent.recording.tree import Column, Tree
from symbolize.ocaml.roles import is_lwt_callback

_NO_TASK = Frame("[outside any task]")
_LWT_ITSELF = Frame("[Lwt, between tasks]")
_GROUPS: dict[str, Callable[[Frame], Frame]] = {
    "module": module_group,
    "library": library_group,
    "image": image_group,
    "name": lambda frame: Frame(frame.name, kind=frame.kind),
}


class Entry(NamedTuple):
    """`self` is what was spent in the frame itself, and `total` includes what it called.

    A recursive function counts once in a sample, so no total exceeds the whole.
    """

    frame: Frame
    self_samples: int
    self_weight: int
    total_samples: int
    total_weight: int


class Call(NamedTuple):
    caller: Frame
    callee: Frame
    samples: int
    weight: int


class Table:
    """The totals of one event."""

    def __init__(self, event: str, frames: list[Frame], tree: Tree, own: list[Column]) -> None:
        """The tree's keys index `frames`. `own` is the samples and weight that end in each node."""
        self.event = event
        self._frames = frames
        self._tree = tree
        self._node_frames = column_ops.node_keys(tree)
        self._own = own
        self._below = [column_ops.accumulate(tree, column) for column in own]
        self.samples, self.weight = (column[0] for column in self._below)

    @classmethod
    def of_view(cls, view: View, event: int) -> "Table":
        return cls(view.profile.events[event], view.frames, view.tree, view.own_totals(event))

    def entries(self, by: str = "function") -> list[Entry]:
        """`by` is `name` or one of the groupings of --by. Only a view with lines gives lines."""
        if by == "task":
            return self._tasks()
        return self._grouped(_GROUPS.get(by, lambda frame: frame))

    def calls(self) -> list[Call]:
        """Each pair of a caller and its callee, heaviest first."""
        tree, frames, pairs = self._tree, [*self._frames, Frame("[root]")], Tree()
        callees = self._node_frames[:]
        callees[0] = len(frames) - 1
        groups = column_ops.number_pairs(
            pairs, column_ops.take(callees, tree.parents[: tree.size]), callees
        )
        callers, callees = column_ops.split_pairs(pairs.keys[: pairs.size])
        rows = zip(callers, callees, *self._once_per_stack(groups, pairs.size), strict=True)
        calls = [Call(frames[a], frames[b], count, weight) for a, b, count, weight in rows if count]
        return sorted(calls, key=lambda call: -call.weight)

    def _grouped(self, group_of: Callable[[Frame], Frame]) -> list[Entry]:
        groups = Numbering[Frame]()
        by_frame = array("I", [groups[group_of(frame)] for frame in self._frames])
        by_node = column_ops.take(by_frame, self._node_frames)
        own = [column_ops.sum_by(by_node, column, len(groups)) for column in self._own]
        rows = zip(groups, *own, *self._once_per_stack(by_node, len(groups)), strict=True)
        return [entry for entry in map(Entry._make, rows) if entry.total_samples]

    def _once_per_stack(self, groups: Column, size: int) -> list[Column]:
        nodes = column_ops.outermost(self._tree, groups, size)
        groups = column_ops.take(groups, nodes)
        return [column_ops.sum_by(groups, column_ops.take(c, nodes), size) for c in self._below]

    def _tasks(self) -> list[Entry]:
        frames, tasks = tasks_of(self._frames, self._tree)
        leaves = zip(tasks, self._node_frames, strict=True)
        in_itself = array("I", [task if task == leaf else 0 for task, leaf in leaves])
        own = [column_ops.sum_by(in_itself, column, len(frames)) for column in self._own]
        total = [column_ops.sum_by(tasks, column, len(frames)) for column in self._own]
        rows = map(Entry._make, zip(frames, *own, *total, strict=True))
        return [entry for entry in rows if entry.total_samples]


def tasks_of(frames: list[Frame], tree: Tree) -> tuple[list[Frame], Column]:
    """More frames, and among them each node's task.

    A task is the first of the program's frames below Lwt's innermost `callback`.
    """
    frames = [*frames, _NO_TASK, _LWT_ITSELF]
    outside, resuming = len(frames) - 2, len(frames) - 1
    # The task that each frame starts, if it starts one. A broken stack has no known task.
    starts = [
        resuming if is_lwt_callback(frame.function) else (index if _hides_task(frame) else 0)
        for index, frame in enumerate(frames)
    ]
    tasks = array("I", [outside])
    for parent, frame in zip(tree.parents[1 : tree.size], tree.keys[1 : tree.size], strict=True):
        task = starts[frame] or tasks[parent]
        tasks.append(frame if task == resuming and frames[frame].kind == "ocaml" else task)
    return frames, tasks


def merged(entries: Iterable[Entry]) -> list[Entry]:
    """Adds up the entries of tables that have no sample in common."""
    by_frame = defaultdict(list)
    for entry in entries:
        by_frame[entry.frame].append(entry[1:])
    return [Entry(frame, *map(sum, zip(*rows, strict=True))) for frame, rows in by_frame.items()]


def ranked(entries: Iterable[Entry], sort: str = "self") -> list[Entry]:
    """Heaviest first, by `self` or `total` weight."""
    if sort == "total":
        return sorted(entries, key=lambda e: (-e.total_weight, -e.self_weight, e.frame))
    return sorted(entries, key=lambda e: (-e.self_weight, -e.total_weight, e.frame))


def _hides_task(frame: Frame) -> bool:
    return frame.name in (IDLE, NO_STACK, XEN) or frame.name.startswith(TRUNCATED)
