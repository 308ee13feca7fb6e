"""The values on OCaml's stacks. The frame table says which slots of each frame are live."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symbolize.ocaml.frametable import RETURN_TO_C
from symbolize.ocaml.state import Runtime
from symbolize.snapshot import Thread
from symbolize.unwind.memory import Memory
from symbolize.unwind.walker import Walker
from symbolize.words import WORD, Words

_MAX_STEPS = 4_000_000  # frames and slots, on all stacks together
_MAX_UNDESCRIBED_WORDS = 1024
_MAX_FIBER_SIZE = 1 << 30
# In OCaml 4, a callback's frame holds the end of the last run of OCaml frames at this offset.
_CALLBACK_LINK = 2 * WORD
# In OCaml 5 it is four words, the last of which points to saved registers.
_CALLBACK_FRAME = 4 * WORD


class StackFrame(NamedTuple):
    address: int
    """A lookup address in its function, or 0 for a fiber's handlers."""
    values: Sequence[int]


class Stacks:
    """All stacks are given innermost frame first. `cut_short` is set if there were too many."""

    def __init__(self, runtime: Runtime, words: Words) -> None:
        self._runtime, self._words = runtime, words
        self._steps_left = _MAX_STEPS
        self._layouts: dict[int, tuple[int, tuple[int, ...]]] = {}

    @property
    def cut_short(self) -> bool:
        return self._steps_left <= 0

    def of_threads(
        self, threads: Sequence[Thread], walker: Walker, memory: Memory
    ) -> list[StackFrame]:
        frames = [frame for each in threads for frame in self._of_thread(each, walker, memory)]
        # If the unwinder is lost, as it may be after a crash, the runtime knows where it left off.
        return frames or [frame for state in self._runtime.states for frame in self._saved(state)]

    def of_fiber(self, stack: int) -> Iterator[StackFrame]:
        """A suspended `stack_info` of OCaml 5, and then its parents."""
        return self._frames(*self._resumed_at(self._words.at(stack)), ())

    def fiber_size(self, stack: int) -> int:
        """`stack_info` is at the bottom, and its third word points to the handler at the top."""
        size = self._words.at(stack + 2 * WORD) - stack
        return size if 0 < size < _MAX_FIBER_SIZE else 0

    def _of_thread(self, thread: Thread, walker: Walker, memory: Memory) -> Iterator[StackFrame]:
        stack, code = thread.stack, self._runtime.code
        first = next((depth for depth, address in enumerate(stack) if address in code), None)
        if first is None:
            return
        calls = (n for n in range(max(first, 1), len(stack)) if self._layout(stack[n] + 1))
        described = next(calls, None)
        sp = walker.stack_pointer(memory, thread.registers, first)
        caller_sp = walker.stack_pointer(memory, thread.registers, described) if described else sp
        if described != first:
            # It is running, or in a call that cannot collect, so any word may be a value.
            count = min(max(caller_sp - sp, 0) // WORD, _MAX_UNDESCRIBED_WORDS)
            yield StackFrame(stack[first], (*thread.registers, *self._words.many(sp, count)))
        if described:
            saved = [self._field(state, "gc_regs") for state in self._runtime.states]
            yield from self._frames(stack[described] + 1, caller_sp, saved)

    def _saved(self, state: int) -> Iterator[StackFrame]:
        if self._runtime.major_version == 4:
            place = self._field(state, "last_return_address"), self._field(state, "bottom_of_stack")
        else:
            place = self._resumed_at(self._words.at(self._field(state, "current_stack")))
        return self._frames(*place, [self._field(state, "gc_regs")])

    def _field(self, state: int, name: str) -> int:
        return self._words.at(self._runtime.field(state, name))

    def _layout(self, return_address: int) -> tuple[int, tuple[int, ...]] | None:
        if return_address not in self._layouts:
            frames, address = self._runtime.frames, return_address - self._runtime.bias
            size = frames.frame_size(address)
            if size is None:
                return None
            self._layouts[return_address] = size, frames.live_slots(address)
        return self._layouts[return_address]

    def _resumed_at(self, saved_sp: int) -> tuple[int, int]:
        """The return address and the caller's rsp. A frame pointer may come before them."""
        first, second = self._words.many(saved_sp, 2)
        return (first, saved_sp + WORD) if self._layout(first) else (second, saved_sp + 2 * WORD)

    def _frames(
        self, return_address: int, sp: int, saved_registers: Sequence[int]
    ) -> Iterator[StackFrame]:
        words = self._words
        while sp and not self.cut_short and (layout := self._layout(return_address)):
            size, slots = layout
            self._steps_left -= 1 + len(slots)
            if size != RETURN_TO_C:
                places = [sp + slot for slot in slots if not slot & 1]
                registers = [WORD * (slot >> 1) for slot in slots if slot & 1]
                places += [saved + offset for saved in saved_registers for offset in registers]
                yield StackFrame(return_address - 1, list(map(words.at, places)))
                sp += size
                return_address = words.at(sp - WORD)
            elif self._runtime.major_version == 4:
                sp, return_address, *saved_registers = words.many(sp + _CALLBACK_LINK, 3)
            else:
                top = sp + _CALLBACK_FRAME
                saved_registers = [words.at(top - WORD)]
                return_address, sp = self._resumed_at(top)
                if not self._layout(return_address):  # the fiber ends here, with its handler
                    *handlers, parent = words.many(top, 4)
                    yield StackFrame(0, handlers)
                    return_address, sp = self._resumed_at(words.at(parent))
