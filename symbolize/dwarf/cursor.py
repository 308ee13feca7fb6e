# cython: language_level=3
"""The one place where bytes of a DWARF section are read, and so where bounds are checked."""

import cython
from cython.cimports.libc.stdint import int64_t, uint64_t

_LEB_BITS = cython.declare(cython.int, 70)


class Cursor:
    """Reads a range of a section. A read past the range gives 0 and sets `failed`."""

    def __init__(self, content: bytes, address: int) -> None:
        self.content = content
        self.data = cython.cast(cython.p_const_uchar, content)
        self.address = address
        self.size = len(content)
        self.seek(0, self.size)

    def seek(self, position: uint64_t, end: uint64_t) -> cython.void:
        self.end = min(end, self.size)
        self.position = min(position, self.end)
        self.failed = position > end or end > self.size

    def skip(self, count: uint64_t) -> cython.void:
        if count > self.end - self.position:
            self.failed = True
            self.position = self.end
        else:
            self.position += count

    def fixed(self, size: cython.int) -> uint64_t:
        start: uint64_t = self.position
        value: uint64_t = 0
        self.skip(size)
        while size > 0 and not self.failed:
            size -= 1
            value = value << 8 | self.data[start + size]
        return value

    def uleb(self) -> uint64_t:
        value: uint64_t = 0
        shift: cython.int
        for shift in range(0, _LEB_BITS, 7):
            byte: uint64_t = self.fixed(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        self.failed = True
        return 0

    def sleb(self) -> int64_t:
        start: uint64_t = self.position
        value: uint64_t = self.uleb()
        return _extend(value, 7 * (self.position - start))

    def pointer(self, encoding: cython.int) -> uint64_t:
        """A DW_EH_PE value, absolute or relative to itself. The indirect bit is ignored."""
        here: uint64_t = self.address + self.position
        form: cython.int = encoding & 7
        value: uint64_t = 0
        if form > 4 or encoding & 0x60:
            self.failed = True
        elif form == 1:
            value = self.sleb() if encoding & 8 else self.uleb()
        else:
            size: cython.int = 8 if form == 0 else 1 << (form - 1)
            value = self.fixed(size)
            if encoding & 8:
                value = _extend(value, 8 * size)
        return value + here if encoding & 0x10 else value


@cython.cfunc
@cython.exceptval(check=False)
def _extend(value: uint64_t, bits: uint64_t) -> int64_t:
    """Spreads the sign of a number that is `bits` wide."""
    if bits == 0 or bits >= 64:
        return value
    return cython.cast(int64_t, value << (64 - bits)) >> (64 - bits)
