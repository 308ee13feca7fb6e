# cython: language_level=3
"""Recovers the parent of an OCaml 5 fiber while C, a finaliser or a signal calls back into it.

So that no effect crosses C frames, caml_callback clears the link to the parent, which the CFI
follows. Meanwhile it keeps the parent in a continuation, and registers that as a local root.
"""

import cython
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.symbolize.unwind.memory import peek

from symbolize.unwind.memory import Memory

_REACH = cython.declare(uint64_t, 384)  # bytes of stack that hold caml_callback's frame
_CONT_TAG = cython.declare(uint64_t, 245)


def find_hidden_parent(memory: Memory, c_frames: uint64_t) -> uint64_t:
    """The parent, or 0. `c_frames` is the low end of the C frames that this fiber called first.

    Only a registered root is followed, so no stray word on the stack is taken for a pointer.
    """
    block: uint64_t = c_frames
    while block - c_frames < _REACH:
        # struct caml__roots_block, after its link: one table, of one item, in the same frame.
        if peek(memory, block) == 1 and peek(memory, block + 8) == 1:
            root: uint64_t = peek(memory, block + 16)
            parent: uint64_t = _fiber_in(memory, root) if root - c_frames < _REACH else 0
            if parent:
                return parent
        block += 8
    return 0


@cython.cfunc
@cython.exceptval(check=False)
def _fiber_in(memory: Memory, root: uint64_t) -> uint64_t:
    value: uint64_t = peek(memory, root)
    if value and not peek(memory, value - 8):  # a minor collection has moved it
        value = peek(memory, value)
    if not value or peek(memory, value - 8) & 0xFF != _CONT_TAG:
        return 0
    tagged: uint64_t = peek(memory, value)
    return tagged - 1 if tagged & 1 else 0
