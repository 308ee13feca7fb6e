from libc.stdint cimport uint64_t

from symbolize.unwind.cursor cimport Cursor

cdef class Reader:
    cdef Cursor cursor
    cdef public int offset_size, version

    cpdef uint64_t value(self, uint64_t form) noexcept

cdef class EntryReader(Reader):
    cdef Cursor shapes
    cdef dict shape_offsets
    cdef uint64_t next_shape
    cdef object spend

    cdef bint _seek_shape(self, uint64_t code) except -1
    cdef bint _read_attributes(self, dict into) except -1
