# cython: language_level=3, cdivision=True
# mypy: disable-error-code="attr-defined, has-type"
"""The memory that Bigarrays own outside OCaml's heap. Cstructs and I/O pages are Bigarrays.

One is a custom block with these fields: its operations, the data's address, the number of
dimensions, flags, a proxy, and then each dimension. Arrays that share a buffer share a proxy, which
holds a count and the buffer's address.
"""

from collections.abc import Callable

import cython
from cython.cimports.libc.stdint import uint32_t, uint64_t
from cython.cimports.symbolize.ocaml.heap.blocks import CUSTOM_TAG
from cython.cimports.symbolize.unwind.memory import peek

from symbolize.ocaml.heap.blocks import Blocks

_IDENTIFIER = b"_bigarr02"
_MAX_KINDS_OF_CUSTOM = 4096
_DATA = cython.declare(uint32_t, 1)
_DIMENSIONS = cython.declare(uint32_t, 2)
_FLAGS = cython.declare(uint32_t, 3)
_PROXY = cython.declare(uint32_t, 4)
_FIRST_DIMENSION = cython.declare(uint32_t, 5)
_MAX_DIMENSIONS = cython.declare(uint64_t, 16)
_OWNERSHIP = cython.declare(uint64_t, 0x600)
_MANAGED = cython.declare(uint64_t, 0x200)  # and not a mapped file, or memory that C code owns
_ELEMENT_SIZES = cython.declare(cython.p_const_uchar, b"\4\10\1\1\2\2\4\10\10\10\10\20\1\2")
_KINDS = cython.declare(uint64_t, 14)
_PREVIOUS_IN_USE = cython.declare(uint64_t, 1)
_MAPPED = cython.declare(uint64_t, 2)


class Bigarrays:
    """`identifier_of` names a custom block's operations. No buffer is larger than `max_size`."""

    def __init__(
        self, blocks: Blocks, identifier_of: Callable[[int], bytes], max_size: int
    ) -> None:
        self._blocks, self._identifier_of, self._max_size = blocks, identifier_of, max_size
        self._is_bigarray = {}  # type: dict[int, bool]

    def owns_buffer(self, block: uint32_t) -> cython.bint:
        blocks: Blocks = self._blocks
        if blocks.tag(block) != CUSTOM_TAG or blocks.size(block) < _FIRST_DIMENSION:
            return False
        operations = blocks.field(block, 0)
        if operations not in self._is_bigarray:
            if len(self._is_bigarray) == _MAX_KINDS_OF_CUSTOM:
                return False
            self._is_bigarray[operations] = self._identifier_of(operations) == _IDENTIFIER
        flags: uint64_t = blocks.field(block, _FLAGS)
        dimensions: uint64_t = blocks.field(block, _DIMENSIONS)
        return (
            self._is_bigarray[operations]
            and flags & _OWNERSHIP == _MANAGED
            and flags & 255 < _KINDS
            and dimensions <= min(_MAX_DIMENSIONS, blocks.size(block) - _FIRST_DIMENSION)
        )

    def proxy(self, block: uint32_t) -> uint64_t:
        """0 if no other array has ever shared its buffer."""
        return self._blocks.field(block, _PROXY)

    def buffer_size(self, block: uint32_t) -> uint64_t:
        """Of the whole buffer, since a slice keeps all of it alive."""
        blocks: Blocks = self._blocks
        size: uint64_t = _ELEMENT_SIZES[blocks.field(block, _FLAGS) & 255]
        index: uint32_t
        for index in range(blocks.field(block, _DIMENSIONS)):
            length: uint64_t = blocks.field(block, _FIRST_DIMENSION + index)
            size = size * length if size and length <= self._max_size // size else 0
        if self.proxy(block):
            data: uint64_t = peek(blocks.memory, self.proxy(block) + 8)
            offset: uint64_t = blocks.field(block, _DATA) - data
            if data and offset <= self._max_size:
                return max(offset + size, self._allocated_size(data))
        return size

    def _allocated_size(self, data: uint64_t) -> uint64_t:
        """The array that made the buffer may be gone, and then only malloc knows its size.

        glibc and dlmalloc both keep that in the word before, with 8 to 23 bytes of their own. This
        gives 0 unless the next chunk agrees, or the chunk is a mapping of its own.
        """
        head: uint64_t = peek(self._blocks.memory, data - 8)
        chunk: uint64_t = head & ~cython.cast(uint64_t, 7)
        if not 16 < chunk <= self._max_size or chunk & 15:
            return 0
        mapped: cython.bint = head & _MAPPED and not (data - 16 + chunk) & 4095
        if mapped or peek(self._blocks.memory, data - 8 + chunk) & _PREVIOUS_IN_USE:
            return chunk - 16
        return 0
