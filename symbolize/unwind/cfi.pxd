cimport cython
from libc.stdint cimport int64_t, uint64_t

from symbolize.dwarf.cursor cimport Cursor
from symbolize.dwarf.frame_section cimport FrameSection
from symbolize.unwind.rows cimport Layer
from symbolize.unwind.rule cimport MAX_REMEMBERED, Rule

@cython.final
cdef class Interpreter:
    cdef FrameSection section
    cdef Cursor cursor
    cdef Layer layer
    cdef uint64_t location
    cdef Rule rule, initial
    cdef Rule remembered[MAX_REMEMBERED]
    cdef int depth

    cdef int run_function(self, uint64_t offset) except -1
    cdef int _run(self) except -1
    cdef int _advance(self, uint64_t location) except -1
    cdef bint _change_state(self, int code) noexcept
    cdef bint _change_cfa(self, int code) noexcept
    cdef bint _change_register(self, int code) noexcept
    cdef void _set_base(self, uint64_t number) noexcept
    cdef void _set_offset(self, int64_t offset) noexcept
    cdef void _place(self, uint64_t number, int tag, int64_t offset) noexcept
    cdef void _restore(self, uint64_t number, const Rule* source) noexcept
    cdef int64_t _scaled(self, uint64_t factored) noexcept
    cdef bint _read_cfa_expression(self) noexcept
    cdef void _read_place_expression(self, uint64_t number) noexcept
    cdef uint64_t _narrow(self) noexcept
