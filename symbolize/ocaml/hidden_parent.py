# cython: language_level=3
"""Recovers the parent of an OCaml 5 fiber while C, a finaliser or a signal calls back into it.

So that no effect crosses C frames, caml_callback clears the link to the parent, which the CFI
follows. Meanwhile it keeps the parent in a continuation, and registers that as a local root.
"""

import cython
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.symbolize.unwind.memory import copy_out, peek

from symbolize.unwind.memory import Memory

_CONT_TAG = cython.declare(uint64_t, 245)


def find_hidden_parent(memory: Memory, c_frames: uint64_t) -> uint64_t:
    """The parent, or 0. `c_frames` is the low end of the C frames that this fiber called first.

    Only a registered root is followed, so no stray word on the stack is taken for a pointer.
    """
    words = cython.declare(uint64_t[50])  # enough to hold caml_callback's frame
    count: uint64_t = cython.sizeof(words) >> 3
    copy_out(memory, c_frames, words, cython.sizeof(words))
    index: uint64_t
    for index in range(count - 2):
        # struct caml__roots_block, after its link: one table, of one item, in the same frame.
        root: uint64_t = words[index + 2] - c_frames
        if words[index] == 1 and words[index + 1] == 1 and root >> 3 < count and not root & 7:
            parent: uint64_t = _fiber_in(memory, words[root >> 3])
            if parent:
                return parent
    return 0


@cython.cfunc
@cython.exceptval(check=False)
def _fiber_in(memory: Memory, value: uint64_t) -> uint64_t:
    header: uint64_t = peek(memory, value - 8) if value else 0
    if value and not header:  # a minor collection has moved it
        value = peek(memory, value)
        header = peek(memory, value - 8) if value else 0
    tagged: uint64_t = peek(memory, value) if header & 0xFF == _CONT_TAG else 0
    return tagged - 1 if tagged & 1 else 0
