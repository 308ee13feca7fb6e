cimport cython
from libc.stdint cimport int64_t, uint64_t

@cython.final
cdef class Cursor:
    cdef bytes content
    cdef const unsigned char* data
    cdef uint64_t address, size, position, end
    cdef bint failed

    cdef void seek(self, uint64_t position, uint64_t end) noexcept
    cdef void skip(self, uint64_t count) noexcept
    cdef uint64_t fixed(self, int size) noexcept
    cdef uint64_t uleb(self) noexcept
    cdef int64_t sleb(self) noexcept
    cdef uint64_t pointer(self, int encoding) noexcept
