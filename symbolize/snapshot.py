"""What an analysis sees of a snapshot, whichever target supplied it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from symbolize.copied_memory import CopiedMemory
from symbolize.unwind.end import End

Range = tuple[int, int]
"""The addresses from a start up to an end."""


class Thread(NamedTuple):
    """A vCPU, or a thread of a process."""

    id: int
    registers: tuple[int, ...]
    """In the order of their DWARF numbers, which ends with RIP."""
    stack: tuple[int, ...]
    """Lookup addresses, leaf first."""
    end: End
    idle: bool = False
    """It is halted, or asleep in a system call."""


IsReady = Callable[[CopiedMemory, Sequence[Thread]], bool]
"""False at a moment when the data is not consistent, as in a garbage collection.

It runs in another process while the target is paused, so it must be quick. Every page that it
reads is kept in the snapshot.
"""
