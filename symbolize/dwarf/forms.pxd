from libc.stdint cimport uint64_t

from symbolize.dwarf.cursor cimport Cursor

cdef class SectionReader:
    cdef Cursor cursor
    cdef public int offset_size, version

    cpdef uint64_t value(self, uint64_t form) noexcept

cdef class EntryReader(SectionReader):
    cdef Cursor abbrevs
    cdef dict abbrev_offsets
    cdef uint64_t next_abbrev
    cdef object spend

    cdef bint _seek_abbrev(self, uint64_t code) except -1
    cdef bint _read_attributes(self, dict into) except -1
