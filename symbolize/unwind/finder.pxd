from libc.stdint cimport uint32_t, uint64_t

from symbolize.unwind.x86_64.lookahead cimport Lookahead
from symbolize.unwind.memory cimport Memory
from symbolize.unwind.rule cimport LoadedTable, Rule
from symbolize.unwind.search cimport Search

# One cache line.
cdef struct CacheEntry:
    uint64_t pc
    Rule rule
    int use

cdef class RuleFinder:
    cdef list owned, searches
    cdef LoadedTable* tables
    cdef int table_count
    cdef bint generated_code, zero_is_root, leaf_only
    cdef Lookahead lookahead
    cdef Rule uncached
    cdef CacheEntry cache[256]

    cdef const Rule* find(self, Memory memory, uint64_t pc, bint exact) noexcept
    cdef bint _resolve(self, Memory memory, uint64_t pc, bint exact, Rule* rule) noexcept
    cdef bint follows_call(self, Memory memory, uint64_t pc) noexcept
    cdef const LoadedTable* table_at(self, uint64_t address) noexcept
    cdef Search search_of(self, const LoadedTable* loaded)
