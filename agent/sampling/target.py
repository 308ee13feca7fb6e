# cython: language_level=3
"""What the sampler knows of the thing that it samples."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import cython
from cython.cimports.libc.stdlib import free, realloc

from agent.base.clock import Clock
from symbolize.unwind.memory import Memory
from symbolize.unwind.walker import MAX_DEPTH, Walker

if TYPE_CHECKING:
    from cython.cimports.agent.sampling.target import ThreadStatus

    from symbolize.ocaml.lwt.callback import CallbackReader

_MAX_DEPTH = cython.declare(cython.int, MAX_DEPTH)


class Target:
    """Something with threads that can be paused: a domain's vCPUs, or a process.

    A tick calls `poll`. If a thread is wanted it goes on to `pause`, `walk` for each wanted
    thread, and `resume`. Those and `begin`, `maintain`, `detach` and `end` run in the sampler's
    process; `rescue` and `close` run in the guardian's.
    """

    if TYPE_CHECKING:
        callbacks: CallbackReader | None

    def __init__(self, clock: Clock, memory: Memory, walker: Walker) -> None:
        self.clock = clock
        # The sampler's mean time between ticks, and whether it is worth the target's CPU share.
        self.period = 0
        self.may_cost = False
        # A `records.Sharing`, and when to call `look`, or 0. The target keeps both current.
        self.sharing = 0
        self.look_at = 0
        self.memory = memory
        self.walker = walker
        # For a program with Lwt. After a walk, its state has this size, or is not to be used.
        self.callbacks = None
        self.lwt_size = 0
        self.statuses = cython.NULL
        self._capacity = 0

    def __dealloc__(self) -> None:
        free(self.statuses)

    def reserve(self, count: cython.int) -> None:
        """Make room for this many statuses."""
        if count > self._capacity:
            grown = realloc(self.statuses, count * cython.sizeof(ThreadStatus))
            if grown == cython.NULL:
                raise MemoryError
            self.statuses = cython.cast(cython.pointer[ThreadStatus], grown)
            self._capacity = count

    def poll(self) -> cython.int:
        """Fill `statuses` without disturbing the target. Returns how many, or -1 if it has ended.

        A thread's state is a `records.RecordKind`: ON_CPU, WAITING, IDLE or PASSED.
        """
        raise NotImplementedError

    def look(self) -> cython.int:
        """Like `poll`, but between ticks, at the time in `look_at`."""
        raise NotImplementedError

    def pause(self) -> cython.bint:
        """Stop the wanted threads. If True, `resume` follows whatever happens."""
        raise NotImplementedError

    def registers(self, index: cython.int, registers: cython.p_ulonglong) -> cython.bint:
        """Read a thread's registers and point `memory` at its address space.

        False if there is no stack to take; its state may be corrected then.
        """
        return False

    def walk(
        self, index: cython.int, frames: cython.p_ulonglong, end: cython.p_uchar
    ) -> cython.int:
        """Write a thread's stack, and why it ends. Returns its depth, or 0 if there is none."""
        registers = cython.declare(cython.ulonglong[17])
        self.lwt_size = 0
        if not self.registers(index, registers):
            return 0
        depth: cython.int = self.walker.walk_into(self.memory, registers, frames, _MAX_DEPTH)
        end[0] = self.walker.end
        if self.callbacks is not None:
            self.lwt_size = self.callbacks.read(self.memory, self.walker, registers, frames, depth)
        return depth

    def resume(self) -> cython.bint:
        """Let the target go on. False if it turns out to have run while it was read."""
        raise NotImplementedError

    def ending(self) -> str:
        """What happened to a target that has ended, such as `crashed`."""
        raise NotImplementedError

    def descriptors(self) -> Collection[int]:
        """The open files that the sampler's process needs, besides devices."""
        return ()

    def begin(self) -> None:
        """A new sampler starts."""

    def maintain(self) -> None:
        """Housekeeping, ten times a second and never during a pause."""

    def detach(self) -> None:
        """No tick will come for a while: let go of whatever ties the target down."""

    def end(self) -> None:
        """The sampler is about to exit."""
        self.detach()

    def rescue(self) -> None:
        """The sampler has been reaped: undo whatever it held. Harmless to repeat."""

    def close(self) -> None:
        """No sampler will run again."""
