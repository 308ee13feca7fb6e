cimport cython
from libc.stdint cimport uint32_t, uint64_t

from symbolize.unwind.rule cimport LoadedTable
from symbolize.unwind.finder cimport RuleFinder
from symbolize.unwind.memory cimport Memory
from symbolize.unwind.rule cimport Rule
from symbolize.unwind.search cimport Search

cdef extern from *:
    int lowest_bit "__builtin_ctz" (unsigned int) noexcept nogil

@cython.final
cdef class Walker:
    cdef readonly int end
    cdef RuleFinder finder
    cdef bint generated_code
    cdef bint failed
    cdef int searches_left
    cdef uint64_t page_address
    cdef const unsigned char* page
    cdef uint64_t values[17]
    cdef uint32_t known, spilled
    cdef const unsigned long long* sampled
    # Where the walk came onto the current stack, and onto the one before.
    cdef uint64_t stack_entry, previous_entry
    # What rsp is in each frame of the last walk.
    cdef uint64_t stack_pointers[4096]

    cdef int walk_into(self, Memory memory, const unsigned long long* registers, unsigned long long* frames, int capacity) noexcept
    cdef uint64_t last_register(self, Memory memory, int number) noexcept
    cdef inline bint _step(self, Memory memory, const Rule* rule) noexcept
    cdef inline uint64_t _frame_address(self, Memory memory, const Rule* rule) noexcept
    cdef inline uint64_t _value(self, Memory memory, int place, uint64_t cfa, uint64_t anchor) noexcept
    cdef void _restore(self, Memory memory, const Rule* rule, uint64_t cfa, uint64_t anchor) noexcept
    cdef bint _is_one_frame(self, Memory memory, const Rule* rule, uint64_t cfa) noexcept
    cdef uint64_t _switch_stack(self, Memory memory, const Rule* rule, uint64_t base) noexcept
    cdef uint64_t _search_link(self, Memory memory) noexcept
    cdef uint64_t _search_return(self, Memory memory, const Rule* rule, uint64_t cfa) noexcept
    cdef inline uint64_t _register(self, Memory memory, int number) noexcept
    cdef inline uint64_t _word(self, Memory memory, uint64_t address) noexcept
    cdef void _stop(self, int end) noexcept
