from libc.stdint cimport uint64_t

from symbolize.unwind.memory cimport Memory
from symbolize.unwind.rule cimport LoadedTable

cdef class Search:
    cdef int state_register

    cdef uint64_t stack_link(self, Memory memory, uint64_t previous_stack) noexcept
    cdef uint64_t return_address(
        self,
        Memory memory,
        const LoadedTable* loaded,
        uint64_t callee,
        const unsigned long long* sampled,
        uint64_t cfa,
        uint64_t state,
    ) noexcept
