"""What the sampler sends to its parent: fixed records, each followed by `depth` addresses."""

import struct
from enum import IntEnum

# value, number, kind, end, depth. sampler.pxd declares the same struct.
RECORD = struct.Struct("<qIBBH")


class RecordKind(IntEnum):
    PERIOD = 0
    """value: the nanoseconds between ticks from here on. number: 1 if contention widened that."""
    START = 1
    """A sampler's first poll, which takes no sample. value: the time."""
    TICK = 2
    """value: the time. number: the ticks that were skipped just before."""
    STOP = 3
    """A sampler's last poll, which takes no sample. value and number: as for a tick."""
    PAUSE = 4
    """value: how long the last tick paused the target."""

    # Each poll is followed by its statuses. value: CPU time so far. number: the vCPU or thread.
    ON_CPU = 5
    """Running, or it was until the sampler took its CPU."""
    WAITING = 6
    """It wants a CPU but has had none since the last tick, or someone else has paused it."""
    IDLE = 7
