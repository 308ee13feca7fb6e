cimport cython
from libc.stdint cimport uint32_t, uint64_t

from symbolize.dwarf.forms cimport SectionReader
from symbolize.dwarf.cursor cimport Cursor

@cython.final
cdef class LineProgram:
    cdef Cursor cursor
    cdef int instruction_size, line_base, line_range
    cdef bytes operand_counts
    cdef unsigned long long[::1] wanted
    cdef Py_ssize_t next_wanted
    cdef readonly dict found, opening
    cdef uint64_t address, file, row_file
    cdef uint32_t line, row_line
    cdef bint in_sequence, from_zero

    cdef void _reset(self) noexcept
    cdef void _extended(self) except *
    cdef void _add_row(self) except *
    cdef void _settle(self) except *
    cdef Py_ssize_t _first_wanted(self) except -1
