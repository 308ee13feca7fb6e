cimport cython
from libc.stdint cimport int64_t, uint64_t

from symbolize.dwarf.cursor cimport Cursor

@cython.final
cdef class FrameSection:
    cdef Cursor cursor
    cdef bint loaded
    # The CIE read last.
    cdef uint64_t common, code_factor, initial_start, initial_end
    cdef int64_t data_factor
    cdef int encoding
    cdef bint usable, augmented, signal
    # The FDE read last.
    cdef uint64_t start, end

    cdef int _enter(self, uint64_t offset) noexcept
    cdef bint read_function(self, uint64_t offset) noexcept
    cdef bint _read_common(self, uint64_t offset) noexcept
    cdef void _read_augmentation(self, uint64_t letters) noexcept
