"""What a sample says of Lwt, and whether two samples fell in one turn of the event loop.

The loop resolves a promise, and gets its next turn when all that follows has run. Nothing counts
those turns, so one is known by that promise. But the collector moves promises, and gives their
addresses to others. It leaves the dead slots of stack frames alone, and some of those keep
addresses from the start of the turn.
"""

import struct
from enum import IntEnum
from typing import NamedTuple

_FIXED = struct.Struct("<IHH5Q")  # `State` in callback.pxd


class Place(IntEnum):
    """Where the promise of a turn is."""

    UNKNOWN = 0
    YOUNG = 1
    OLD = 2
    MOVING = 3


class LwtState(NamedTuple):
    """It holds addresses of the guest's data, so it is never recorded."""

    wakers: int
    """How many of the stack's outermost frames only woke the callback. 0 if none is running."""
    end: int
    """Why `functions` ends."""
    place: int
    promise: int
    residue: int
    """A hash of dead slots that last for the whole turn."""
    birth: int
    """The same of a slot with a block from the turn's start. 0 once deferred callbacks run."""
    collections: int
    """It changes with each minor collection."""
    allocation: int
    """The pointer that moves with each allocation. 0 unless the runtime has an empty minor heap."""
    functions: bytes
    """As `Sample.stack`: the function that Lwt called or else 0, and then those that wait."""

    @classmethod
    def unpack(cls, content: bytes) -> "LwtState":
        return cls._make((*_FIXED.unpack_from(content), content[_FIXED.size :]))

    def continues(self, earlier: "LwtState") -> bool:
        """Whether the loop has had no turn since an earlier sample. Both must have a place."""
        if self.residue != earlier.residue or self.birth not in (0, earlier.birth):
            return False
        collected = self.collections != earlier.collections
        if self.place == Place.YOUNG:
            return self.promise == earlier.promise and not collected
        if self.promise == earlier.promise or (self.place, earlier.place) != (Place.OLD, Place.OLD):
            return True
        # Only compaction moves an old block, and no turn goes by without an allocation. In a minor
        # collection, a later turn that allocates just as much would have the same pointer.
        return 0 != self.allocation == earlier.allocation and not collected
