# cython: language_level=3, boundscheck=False, wraparound=False
# mypy: disable-error-code="attr-defined, has-type"
"""Walks a thread's stack, and gives its frames the addresses that they have in the recording.

A walk holds the interpreter's lock from start to end, so any thread may call for one.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import cython
from cython.cimports.symbolize.x86_64.registers import RBP, RIP, RSP

from agent.targets.process.memory import ProcessMemory, read_memory
from agent.targets.process.spans import Spans
from symbolize.ocaml.lwt.callback import CallbackReader
from symbolize.unwind.end import End
from symbolize.unwind.walker import MAX_DEPTH, Walker

if TYPE_CHECKING:
    from cython.cimports.agent.targets.process.spans import Span

_MAX_DEPTH = cython.declare(cython.int, MAX_DEPTH)
_ROOT = cython.declare(cython.int, End.ROOT)
_UNREADABLE = cython.declare(cython.int, End.UNREADABLE)
_BAD_RETURN = cython.declare(cython.int, End.BAD_RETURN)
# If so many bytes at the top of a stack differ from the kernel's copy, the thread has run since.
_COMPARED = cython.declare(cython.size_t, 512)
_memory = cython.declare(ProcessMemory, ProcessMemory())


class Stack(NamedTuple):
    frames: bytes
    """As `Sample.stack` has them."""
    end: int
    outgrew_copy: bool
    """Whether it or its await stack is truncated for want of memory beyond the kernel's copy."""
    lwt: bytes = b""
    """An `LwtState`, if the stack is within Lwt."""


class StackReader:
    """For one state of a process's code. A thread that stands outside that code gives None."""

    def __init__(self, walker: Walker, spans: Spans, callbacks: CallbackReader | None) -> None:
        self._walker = walker
        self._spans = spans
        self._callbacks = callbacks

    def read(self, thread: cython.int, registers: Sequence[int]) -> Stack | None:
        """The thread must be stopped or asleep. The registers are in DWARF order."""
        values = cython.declare(cython.ulonglong[17], list(registers))
        _memory.begin_walk(thread, self._spans, True)
        return self._walk(values)

    def read_sample(self, thread: cython.int, record: bytes, is_still: cython.bint) -> Stack | None:
        """From a sample of a 64-bit thread, as `perf_events.open_timer` lays it out."""
        words = cython.cast(cython.p_ulonglong, cython.cast(cython.p_char, record))
        saved: cython.p_ulonglong = words + 4
        values = cython.declare(cython.ulonglong[17])
        values[0:4] = [saved[0], saved[3], saved[2], saved[1]]
        values[4:8] = [saved[4], saved[5], saved[6], saved[7]]
        values[8:12] = [saved[9], saved[10], saved[11], saved[12]]
        values[12:17] = [saved[13], saved[14], saved[15], saved[16], saved[8]]
        _memory.begin_walk(thread, self._spans, is_still)
        # The room for the copy comes before it, and the size of what could be copied after it.
        copy: cython.p_ulonglong = saved + 18
        size: cython.size_t = copy[saved[17] >> 3] if saved[17] else 0
        if is_still and size:
            top: bytes = cython.cast(cython.p_char, copy)[: min(size, _COMPARED)]
            if read_memory(thread, values[RSP], len(top)) != top:
                return None
        if saved[17] and not is_still:
            _memory.take_stack_copy(
                values[RSP], cython.cast(cython.p_char, copy), size, values[RBP]
            )
            stack = self._walk(values)
            # An exec or an exit has taken the stack away, and nobody could read more of it.
            return stack if size or stack is None else stack._replace(outgrew_copy=False)
        return self._walk(values)

    def _walk(self, registers: cython.pointer[cython.const[cython.ulonglong]]) -> "Stack | None":
        if not self._spans.find(registers[RIP]):
            return None
        frames = cython.declare(cython.ulonglong[4096])
        depth: cython.int = self._walker.walk_into(_memory, registers, frames, _MAX_DEPTH)
        end: cython.int = self._walker.end
        # A copy lacks what an epilogue has just popped, and OCaml 5 keeps its own rsp in rbx.
        went_astray: cython.bint = not _memory.is_still and end in (_UNREADABLE, _BAD_RETURN)
        outgrew_copy: cython.bint = went_astray or (_memory.missed and end != _ROOT)
        lwt: bytes = b""
        if self._callbacks is not None:
            callbacks: CallbackReader = self._callbacks
            size: cython.size_t = callbacks.read(_memory, self._walker, registers, frames, depth)
            if size:
                outgrew_copy |= _memory.missed  # the copy has none of the heap
                functions = cython.cast(cython.p_ulonglong, callbacks.state.functions)
                self._shift(functions, callbacks.function_count)
                lwt = cython.cast(cython.p_char, cython.address(callbacks.state))[:size]
        self._shift(frames, depth)
        return Stack(cython.cast(cython.p_char, frames)[: 8 * depth], end, outgrew_copy, lwt)

    def _shift(self, addresses: cython.p_ulonglong, count: cython.int) -> cython.void:
        index: cython.int
        span: cython.pointer[cython.const[Span]] = cython.NULL
        for index in range(count):
            if not span or not span.start <= addresses[index] < span.end:
                span = self._spans.find(addresses[index])
            if span:
                addresses[index] += span.shift
