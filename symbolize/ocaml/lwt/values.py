# cython: language_level=3
# mypy: disable-error-code="attr-defined, has-type"
"""Reads a few of OCaml's values in place, even in the middle of a minor collection.

To promote a block, the collector clears its header and puts the new address in its first field.
The copy gets that first field at once, and in its second a link to other unfinished copies. The
rest is whatever lay there before, until the collector comes back to fill it in.
"""

import cython
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.symbolize.ocaml.heap.blocks import CLOSURE_TAG, INFIX_TAG
from cython.cimports.symbolize.ocaml.lwt.values import (
    CACHED_PAGES,
    MAX_ORIGINALS,
    MAX_UNFINISHED,
    Block,
)

from symbolize.ocaml.lwt.sites import LwtCode
from symbolize.unwind.memory import Memory

_MAX_ARGUMENTS = cython.declare(cython.int, 16)


class Values:
    """`failed` is set when something is not as it must be, and nothing is read after that."""

    def __init__(self, code: LwtCode, bias: int) -> None:
        self._code_start = (code.ocaml.start + bias) % 2**64
        self._code_end = (code.ocaml.stop + bias) % 2**64
        self._generated_end = (code.generated_end + bias) % 2**64
        self.begin(Memory(), 0)

    def begin(self, memory: Memory, reads: cython.longlong) -> cython.void:
        """Forgets all that it has read, and allows this many more words."""
        index: cython.int
        self._memory = memory
        self._reads_left = reads
        self.failed = False
        self._unfinished_count = self._original_count = 0
        self.young_start = self.young_end = 0
        for index in range(CACHED_PAGES):
            self._pages[index] = cython.NULL

    def word(self, address: uint64_t) -> uint64_t:
        self._reads_left -= 1
        if self.failed or address & 7 or self._reads_left < 0:
            self.failed = True
            return 0
        number: uint64_t = address >> 12
        slot: cython.int = number & (CACHED_PAGES - 1)
        if not self._pages[slot] or self._page_numbers[slot] != number:
            self._page_numbers[slot] = number
            self._pages[slot] = cython.cast(cython.pointer[uint64_t], self._memory.page(address))
            if not self._pages[slot]:
                self.failed = True
                return 0
        return self._pages[slot][address >> 3 & 511]

    def is_young(self, value: uint64_t) -> cython.bint:
        return self.young_start < value < self.young_end and not value & 7

    def distrust(self, address: uint64_t) -> cython.void:
        """The collector may be filling in a copy at this address."""
        if self._unfinished_count < MAX_UNFINISHED:
            self._unfinished[self._unfinished_count] = address
            self._unfinished_count += 1

    def note_original(self, original: uint64_t) -> cython.void:
        """The collector holds this young block, which it has promoted."""
        index: cython.int
        for index in range(self._original_count):
            if self._originals[index] == original:
                return
        if self._original_count < MAX_ORIGINALS:
            self._originals[self._original_count] = original
            self._original_count += 1

    def complete(self, block: cython.pointer[Block]) -> cython.void:
        """If a block that never changes is an unfinished copy, its fields are the original's.

        Each link leads to another original, so one that the collector holds may get there.
        """
        if self.is_young(block.address):
            return
        link: uint64_t = self.field(block, 1)
        index: cython.int
        if link and not self.is_young(link):
            # The collector may be filling in the rest just now.
            for index in range(self._original_count):
                held: uint64_t = self._originals[index]
                if self.word(held) == block.address and self.word(held + 8) == link:
                    block.address = held
            return
        for index in range(self._original_count):
            original: uint64_t = self._originals[index]
            while self.is_young(original) and not self.word(original - 8) and not self.failed:
                if self.word(original) == block.address:
                    block.address = original
                    return
                original = self.word(self.word(original) + 8)
        self.failed = True

    def open(self, value: uint64_t, block: cython.pointer[Block]) -> cython.bint:
        """False for a number. One closure among several passes for one with no captured values."""
        if value & 1:
            return False
        header: uint64_t = self.word(value - 8)
        home: uint64_t = value
        if not header:
            home = self.word(value)
            header = self.word(home - 8)
            self.failed |= not self.is_young(value) or self.is_young(home)
        block[0] = Block(address=value, first=self.word(home), size=header >> 10, tag=header & 255)
        index: cython.int
        if block.tag == INFIX_TAG:
            home -= 8 * block.size
            information: uint64_t = self.word(home + 8)
            self.failed |= not information & 1
            for index in range(self._original_count):
                self.failed |= self.word(self._originals[index]) == home
            block.tag, block.size = CLOSURE_TAG, 3
        for index in range(0 if self.is_young(home) else self._unfinished_count):
            self.failed |= self._unfinished[index] == home
        return not self.failed

    def expect(
        self, value: uint64_t, block: cython.pointer[Block], tag: cython.int, size: uint64_t
    ) -> cython.bint:
        if not (self.open(value, block) and block.tag == tag and block.size == size):
            self.failed = True
        return not self.failed

    def field(self, block: cython.pointer[cython.const[Block]], index: uint64_t) -> uint64_t:
        """Any but the first."""
        self.failed |= index >= block.size
        return self.word(block.address + 8 * index)

    def first_captured(self, closure: cython.pointer[Block]) -> uint64_t:
        """The second field has this index, and the number of arguments in its top byte."""
        self.complete(closure)
        information: uint64_t = self.field(closure, 1)
        self.failed |= not information & 1
        return information << 8 >> 9

    def code_of(self, closure: cython.pointer[cython.const[Block]]) -> uint64_t:
        """The function that it runs. For a partial application, that is the function applied."""
        block: Block = closure[0]
        code: uint64_t = block.first
        _argument: cython.int
        for _argument in range(_MAX_ARGUMENTS):
            if block.tag != CLOSURE_TAG or not self._code_start <= code < self._code_end:
                break
            if code >= self._generated_end:
                return 0 if self.failed else code
            self.first_captured(cython.address(block))
            if cython.cast(int64_t, self.field(cython.address(block), 1)) >> 56 != 1:
                code = self.field(cython.address(block), 2)
            if code < self._generated_end:
                # `caml_curryN` has captured an argument, and after it what that is applied to.
                applied: uint64_t = self.field(cython.address(block), block.size - 1)
                if not self.open(applied, cython.address(block)):
                    break
                code = block.first
        self.failed = True
        return 0
