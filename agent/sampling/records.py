"""What the sampler sends to its parent: fixed records, each followed by `depth` addresses."""

import struct
from enum import IntEnum

# value, number, kind, end, depth. sampler.pxd declares the same struct.
RECORD = struct.Struct("<qIBBH")


class RecordKind(IntEnum):
    PERIOD = 0
    """value: the nanoseconds between ticks from here on. number: a `Sharing`."""
    START = 1
    """A sampler's first poll, which takes no sample. value: the time."""
    TICK = 2
    """value: the time. number: the ticks that were skipped just before."""
    STOP = 3
    """A sampler's last poll, which takes no sample. value and number: as for a tick."""
    PAUSE = 4
    """value: how long the last tick paused the target."""
    LOOK = 5
    """A poll between ticks, at a moment that the target chose. value: the time."""

    # Each poll is followed by its statuses. value: CPU time so far. number: the vCPU or thread.
    ON_CPU = 6
    """Running, or it was until the sampler took its CPU."""
    WAITING = 7
    """It wants a CPU but has none, or someone else has paused it."""
    IDLE = 8
    PASSED = 9
    """Busy, but left alone to spare it. Its other samples stand for this tick too."""

    LWT = 10
    """The words after it are the `LwtState` of the stack just before."""


class Sharing(IntEnum):
    """With whom a target competes for a CPU."""

    ALONE = 0
    WITH_DOM0 = 1
    WITH_RIVALS = 2
