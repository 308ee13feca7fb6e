cimport cython
from libc.stdint cimport uint32_t, uint64_t

from symbolize.unwind.rule cimport Rule

cdef void reset_rule(Rule* rule, int kind, int offset) noexcept

@cython.final
cdef class RulePool:
    cdef dict numbers

    cdef uint32_t number(self, const Rule* rule) except? 0

@cython.final
cdef class Layer:
    cdef readonly RulePool pool
    cdef readonly uint64_t start, end
    cdef uint64_t* rows
    cdef size_t count, capacity

    cdef int _append(self, uint64_t offset, uint32_t number) except -1
    cpdef int add(self, uint64_t start, uint64_t end, uint32_t number) except -1
    cpdef uint32_t number_at(self, uint64_t address) noexcept
