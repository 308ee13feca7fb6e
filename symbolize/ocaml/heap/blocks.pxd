cimport cython
from libc.stdint cimport uint32_t, uint64_t

from symbolize.unwind.memory cimport Memory

cdef extern from *:
    int count_bits "__builtin_popcountll" (unsigned long long) noexcept nogil
    void prefetch "__builtin_prefetch" (const void *) noexcept nogil

cdef enum:
    CONTINUATION_TAG = 245  # in OCaml 5
    CLOSURE_TAG = 247
    INFIX_TAG = 249
    ABSTRACT_TAG = 251  # from here on, the fields are not values
    FLOAT_ARRAY_TAG = 254
    CUSTOM_TAG = 255

@cython.final
cdef class Blocks:
    cdef readonly Memory memory
    cdef readonly uint32_t positions, count
    cdef readonly uint64_t allocated, generated_end
    cdef readonly bint ocaml_5
    cdef readonly object customs
    cdef dict _promoted
    cdef bint _any_promoted
    cdef uint64_t[::1] _span_starts, _span_ends, _page_addresses, _pages, _starts, _young
    cdef uint32_t[::1] _span_positions, _ranks
    cdef Py_ssize_t _last_span

    cpdef uint32_t find(self, uint64_t value) noexcept
    cpdef uint64_t field(self, uint32_t block, uint32_t index) noexcept
    cdef uint32_t position(self, uint64_t address) noexcept
    cdef uint64_t word(self, uint32_t position) noexcept
    cdef void read_ahead(self, uint32_t position) noexcept
    cpdef uint32_t size(self, uint32_t block) noexcept
    cpdef int tag(self, uint32_t block) noexcept
    cdef uint32_t index(self, uint32_t block) noexcept
    cpdef bint is_young(self, uint32_t block) noexcept
    cdef inline bint _is_start(self, uint32_t position) noexcept
    cdef inline void _mark(self, uint32_t position) noexcept
    cdef uint32_t _young_block(self, uint32_t position) noexcept
    cdef uint32_t _promoted_to(self, uint32_t position) noexcept
    cdef void _sweep(self, uint64_t start, uint64_t end, uint64_t slot) except *
    cdef void _sweep_minor(self, uint64_t start, uint64_t end, uint64_t used_from) except *
