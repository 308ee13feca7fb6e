cimport cython
from libc.stdint cimport uint32_t, uint64_t

from symbolize.unwind.lookahead cimport Lookahead
from symbolize.unwind.memory cimport Memory
from symbolize.unwind.rule cimport Rule

# A table at its run-time address.
cdef struct Module:
    uint64_t start, text_size, image_size
    const unsigned char* text
    const uint64_t* rows
    const uint32_t* index
    const Rule* rules

# One cache line.
cdef struct Found:
    uint64_t pc
    Rule rule
    int use

@cython.final
cdef class Finder:
    cdef list owned
    cdef Module* modules
    cdef int module_count
    cdef bint generated_code, zero_is_root
    cdef Lookahead lookahead
    cdef Rule uncached
    cdef Found cache[256]

    cdef const Rule* find(self, Memory memory, uint64_t pc, bint exact) noexcept
    cdef bint _resolve(self, Memory memory, uint64_t pc, bint exact, Rule* rule) noexcept
    cdef bint follows_call(self, Memory memory, uint64_t pc) noexcept
    cdef const Module* module_at(self, uint64_t address) noexcept
