"""The tree in which a heap is shown. Each frame says who holds something, and what that is."""

from enum import IntEnum
from typing import NamedTuple

_MAX_DEPTH = 48
_MAX_FRAMES = 50_000


class Holder(NamedTuple):
    """A global variable, or a function whose closure or stack frame keeps values."""

    name: str
    key: str = ""
    """As a function's: the same in the next build. Empty if that is `name` itself."""
    file: str = ""
    line: int = 0


class Kind(IntEnum):
    ROOT = 0
    STACK_FRAME = 1
    CLOSURE = 2
    SHARED = 3
    """Something that other holders keep too."""
    ARRAY = 4
    BIGARRAY = 5
    FIBER = 6
    HASHTBL = 7
    LIST = 8
    MAP = 9
    PROMISE = 10
    QUEUE = 11
    RING = 12
    SET = 13


class Label(NamedTuple):
    holder: Holder
    kind: Kind


class Frames:
    """Frames are numbered from 1, parents first. Frame 0 is above the roots.

    Holders are numbered too, and a label's number is `holder << KIND_BITS | kind`.
    """

    KIND_BITS = 4

    def __init__(self) -> None:
        self.parents = [0]
        self.labels = [0]
        self._holders = [Holder("")]
        self._holder_numbers: dict[Holder, int] = {}
        self._children: dict[tuple[int, int], int] = {}

    def number(self, holder: Holder) -> int:
        if holder not in self._holder_numbers:
            self._holder_numbers[holder] = len(self._holders)
            self._holders.append(holder)
        return self._holder_numbers[holder]

    def label(self, frame: int) -> Label:
        holder, kind = divmod(self.labels[frame], 1 << self.KIND_BITS)
        return Label(self._holders[holder], Kind(kind))

    def path(self, frame: int) -> list[int]:
        """From a frame up to its root."""
        path = []
        while frame:
            path.append(frame)
            frame = self.parents[frame]
        return path

    def child(self, parent: int, label: int) -> int:
        """A label that is already on the path gives that frame, so nothing recursive is a tower."""
        if (parent, label) in self._children:
            return self._children[parent, label]
        # Past the limits, it all counts as the parent's own. A root always gets its frame.
        if parent and len(self._children) >= _MAX_FRAMES:
            return parent
        path = self.path(parent)
        frame = next((each for each in path if self.labels[each] == label), 0)
        if not frame and len(path) < _MAX_DEPTH:
            frame = len(self.parents)
            self.parents.append(parent)
            self.labels.append(label)
        self._children[parent, label] = frame or parent
        return frame or parent
