"""A target at one moment: its registers and a reader of its memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from agent.recording.facts import Header
from agent.recording.modules import Module
from symbolize.copied_memory import CopiedMemory
from symbolize.snapshot import IsReady, Thread
from symbolize.unwind.walker import Walker
from symbolize.words import ReadMemory

# A stack of the greatest depth whose every frame is on a page of its own, and what rules read.
_MOST_THAT_A_WALK_READS = 32 << 20


@dataclass
class Snapshot:
    header: Header
    modules: list[Module]
    walker: Walker
    threads: list[Thread]
    memory: CopiedMemory
    memory_size: int
    """The guest's memory, or the process's resident size, in bytes."""
    ending: str = ""
    """What happened to a domain that has ended, such as `crashed`."""
    ready: bool = True
    """False if `is_ready` never held, as when it died in a garbage collection."""
    pause: int = 0
    """For how many nanoseconds the target was held, all attempts together."""
    copied: int = 0
    """How many bytes were copied in that time."""


class SnapshotSource(Protocol):
    """A live domain, a dead one, a core file or a process."""

    def glance(self) -> Snapshot:
        """Pauses nothing, so a running target's memory changes as it is read.

        A process has no `threads` here.
        """

    def take(self, is_ready: IsReady) -> Snapshot:
        """Of a running target, this holds only the writable memory that is in use."""

    def close(self) -> None: ...


def walk(
    walker: Walker, read: ReadMemory, thread: int, registers: Sequence[int], idle: bool
) -> Thread:
    """Each thread has a memory of its own, since each vCPU may have its own page tables."""
    stack, end = walker.walk(CopiedMemory(read, _MOST_THAT_A_WALK_READS), registers)
    return Thread(thread, tuple(registers), tuple(stack), end, idle)
