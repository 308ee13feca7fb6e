# cython: language_level=3, boundscheck=False, wraparound=False
"""The loops over a whole data segment that find and index OCaml's frame descriptors.

`caml_frametable` is a zero-terminated list of pointers to one table per module. A table is a
u64 count, then that many descriptors, each aligned to 8:

    u64 return address; u16 frame size and flags; u16 live count; u16 live[]
    if ALLOCATES:      u8 count; u8 lengths[]
    if HAS_DEBUG_INFO: aligned to 4, one u32 (or one per allocation), relative to itself
"""

from array import array
from typing import TypeAlias

import cython
from cython.cimports.libc.stdlib import qsort
from cython.cimports.libc.string import memcpy

Columns: TypeAlias = "tuple[array[int], array[int], array[int]]"

_HAS_DEBUG_INFO = cython.declare(cython.int, 1)
_ALLOCATES = cython.declare(cython.int, 2)
_RETURN_TO_C = cython.declare(cython.int, 0xFFFF)
_NAME_OFFSET_MASK = cython.declare(cython.uint, 0x3FF_FFFC)
_LONGEST_NAME = 512
_SMALLEST_DESCRIPTOR = cython.declare(cython.int, 16)
_R_X86_64_RELATIVE = cython.declare(cython.uint, 8)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _load(source: cython.p_const_uchar, size: cython.size_t) -> cython.ulonglong:
    value: cython.ulonglong = 0
    memcpy(cython.address(value), source, size)
    return value


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _compare(left: cython.p_const_void, right: cython.p_const_void) -> cython.int:
    first: cython.ulonglong = cython.cast(cython.p_ulonglong, left)[0]
    second: cython.ulonglong = cython.cast(cython.p_ulonglong, right)[0]
    return (first > second) - (first < second)


@cython.final
@cython.cclass
class Scanner:
    """Reads `data`, which is loaded at `base`. Return addresses lie in (text_start, text_end]."""

    _owner: bytes
    _data: cython.p_const_uchar
    _size: cython.longlong
    _base: cython.ulonglong
    _text_start: cython.ulonglong
    _text_size: cython.ulonglong
    _budget: cython.longlong  # descriptors left to visit: crafted data cannot make us quadratic
    _returns_to_c: cython.bint
    _debug_words: cython.longlong[2]  # where they start and end, in the descriptor last skipped

    def __init__(self, data: bytes, base: int, text_start: int, text_end: int) -> None:
        self._owner = data
        self._data = data
        self._size = min(len(data), 0xFFFF_FFFF)
        self._base = base
        self._text_start = text_start
        self._text_size = min(text_end - text_start, 0xFFFF_FFFF)
        self._budget = self._size

    @cython.cfunc
    @cython.exceptval(check=False)
    def _skip_descriptor(self, at: cython.longlong) -> cython.longlong:
        """The offset after the descriptor at `at`, or -1 if there is none there."""
        self._budget -= 1
        if at + _SMALLEST_DESCRIPTOR > self._size or self._budget < 0:
            return -1
        if _load(self._data + at, 8) - self._text_start - 1 >= self._text_size:
            return -1
        flags: cython.int = _load(self._data + at + 8, 2)
        self._debug_words[0] = self._debug_words[1] = 0
        at += 12 + 2 * _load(self._data + at + 10, 2)
        if flags == _RETURN_TO_C:
            self._returns_to_c = True
        elif flags & 4 or flags < 8:  # a frame is a whole number of words, and at least one
            return -1
        else:
            debug_words: cython.int = 1
            if flags & _ALLOCATES:
                if at >= self._size:
                    return -1
                debug_words = self._data[at]
                at += 1 + debug_words
            if flags & _HAS_DEBUG_INFO:
                self._debug_words[0] = at + 3 & ~3
                at = self._debug_words[1] = self._debug_words[0] + 4 * debug_words
        return at + 7 & ~7 if at <= self._size else -1

    @cython.cfunc
    @cython.exceptval(check=False)
    def _count(self, table: cython.ulonglong) -> cython.longlong:
        """How many descriptors the table at this address has, or -1 if it is no table."""
        offset: cython.longlong = table - self._base
        if table & 7 or offset < 0 or offset > self._size - 8:
            return -1
        count: cython.longlong = _load(self._data + offset, 8)
        if not 0 <= count <= self._size // _SMALLEST_DESCRIPTOR:
            return -1
        at: cython.longlong = offset + 8
        _index: cython.longlong
        for _index in range(count):
            at = self._skip_descriptor(at)
            if at < 0:
                return -1
        return count

    def tables_at(self, offset: cython.longlong) -> list[int]:
        """The tables that the list at `offset` points to; none unless every one is sound."""
        tables: list[int] = []
        while offset + 8 <= self._size:
            table: cython.ulonglong = _load(self._data + offset, 8)
            if table == 0:
                return tables
            if self._count(table) < 0:
                break
            tables.append(table)
            offset += 8
        return []

    def find_list(self) -> int:
        """The offset of `caml_frametable`, known by its shape alone, or -1.

        Every real list includes the runtime's own table, which marks a return to C.
        """
        start: cython.longlong = 0
        offset: cython.longlong
        self._returns_to_c = False
        for offset in range(0, self._size - 7, 8):
            table: cython.ulonglong = _load(self._data + offset, 8)
            if table == 0 and self._returns_to_c and offset - start >= 16:
                return start
            if table == 0 or self._count(table) < 0:
                start = offset + 8
                self._returns_to_c = False
        return -1

    def table_end(self, table: cython.ulonglong) -> int:
        """The offset after the descriptors and, if they have debug records, after the last name."""
        at: cython.longlong = table - self._base + 8
        name: cython.longlong = 0
        _index: cython.longlong
        for _index in range(self._count(table)):
            following: cython.longlong = self._skip_descriptor(at)
            if following < 0:
                break
            word: cython.longlong
            for word in range(self._debug_words[0], self._debug_words[1], 4):
                name = max(name, self._name_block(word))
            at = following
        return max(at, self._owner.find(0, name + 4, name + _LONGEST_NAME)) if name else at

    @cython.cfunc
    @cython.exceptval(check=False)
    def _name_block(self, word: cython.longlong) -> cython.longlong:
        """That of the first debug record to which this word leads, or 0."""
        record: cython.longlong = word + _load(self._data + word, 4)
        if record == word or record + 8 > self._size:
            return 0
        return record + (_load(self._data + record, 4) & _NAME_OFFSET_MASK)

    def index(self, tables: list[int]) -> Columns:
        """Return addresses in order, and for each the frame's size and the descriptor's offset."""
        self._budget = self._size // _SMALLEST_DESCRIPTOR
        tables = [table for table in dict.fromkeys(tables) if self._count(table) > 0]
        self._budget = self._size
        total: cython.longlong = sum([self._count(table) for table in tables])
        addresses, sizes, offsets = [array(code, [0]) * total for code in "QHI"]
        if total:
            self._sort_descriptors(tables, addresses)
            self._unpack_keys(addresses, sizes, offsets)
        return addresses, sizes, offsets

    @cython.cfunc
    def _sort_descriptors(self, tables: list[int], keys: cython.ulonglong[::1]) -> cython.void:
        """A key is the return address's place in the text, above the descriptor's offset."""
        filled: cython.longlong = 0
        _index: cython.ulonglong
        for table in tables:
            at: cython.longlong = table - self._base + 8
            for _index in range(_load(self._data + at - 8, 8)):
                keys[filled] = _load(self._data + at, 8) - self._text_start << 32 | at
                filled += 1
                at = self._skip_descriptor(at)
        qsort(cython.address(keys[0]), filled, 8, _compare)

    @cython.cfunc
    def _unpack_keys(
        self, keys: cython.ulonglong[::1], sizes: cython.ushort[::1], offsets: cython.uint[::1]
    ) -> cython.void:
        index: cython.Py_ssize_t
        for index in range(keys.shape[0]):
            offsets[index] = cython.cast(cython.uint, keys[index])
            keys[index] = self._text_start + (keys[index] >> 32)
            flags: cython.int = _load(self._data + offsets[index] + 8, 2)
            sizes[index] = flags if flags == _RETURN_TO_C else flags & ~3


def relocate(data: bytes, base: cython.ulonglong, relocations: bytes) -> bytes:
    """`data` with its relative relocations applied for a load bias of 0.

    GNU ld leaves those values in place, but lld leaves zeros.
    """
    copy = bytearray(data)
    target: cython.p_uchar = copy
    entries: cython.p_const_uchar = relocations
    size: cython.ulonglong = len(data)
    at: cython.Py_ssize_t
    for at in range(0, len(relocations) - 23, 24):
        offset: cython.ulonglong = _load(entries + at, 8) - base
        if (
            _load(entries + at + 8, 4) == _R_X86_64_RELATIVE
            and offset < size
            and offset + 8 <= size
        ):
            memcpy(target + offset, entries + at + 16, 8)
    return data if copy == data else bytes(copy)
