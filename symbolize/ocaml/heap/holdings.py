"""The frames that are worth showing. Every program has thousands that hold a few words each."""

from collections.abc import Sequence
from typing import NamedTuple

from symbolize.ocaml.heap.charging import Charge
from symbolize.ocaml.heap.frames import Frames, Holder, Kind, Label

# It is no share of the heap, so that what has not changed looks the same in a later snapshot.
_SMALLEST_SHOWN = 1024
_SMALL_ROOTS = Label(Holder("[small roots]"), Kind.ROOT)


class Holding(NamedTuple):
    path: list[Label]
    """From a frame up to its root."""
    size: int
    """The bytes that are the frame's own, and not its children's."""
    items: int


def holdings(frames: Frames, charges: Sequence[Charge]) -> list[Holding]:
    """A frame that retains little counts as a part of its parent."""
    own = [charge.size for charge in charges]
    retained = own.copy()
    shown = []
    for frame in reversed(range(1, len(charges))):
        parent = frames.parents[frame]
        retained[parent] += retained[frame]
        if retained[frame] < _SMALLEST_SHOWN:
            own[parent] += retained[frame]
        else:
            path = list(map(frames.label, frames.path(frame)))
            shown.append(Holding(path, own[frame], charges[frame].items))
    return [*reversed(shown), Holding([_SMALL_ROOTS], own[0], 0)]
