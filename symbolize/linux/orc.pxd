cimport cython
from libc.stdint cimport int16_t, int32_t, uint8_t, uint64_t

from symbolize.linux.trees cimport Trees
from symbolize.unwind.memory cimport Memory
from symbolize.unwind.rule cimport Rule
from symbolize.unwind.x86_64.lookahead cimport Lookahead

cdef struct Entry:
    int16_t sp_offset
    int16_t bp_offset
    uint8_t registers  # bp's base in the high half, and sp's in the low
    uint8_t bits

cdef struct Verdict:
    uint64_t pc
    Entry entry
    uint8_t place

cdef enum:
    VERDICTS = 4096

@cython.final
cdef class KernelRules:
    cdef Trees trees
    cdef Lookahead lookahead
    cdef int format
    cdef uint64_t addresses_at, first_return
    cdef bytes addresses, entries
    cdef const uint64_t[::1] starts
    cdef const uint8_t[::1] places
    cdef Rule rule
    cdef Verdict verdicts[VERDICTS]

    cdef const Rule* find(self, Memory memory, uint64_t pc, bint exact, uint64_t sp) noexcept
    cdef int _place(self, uint64_t address) noexcept
    cdef void _look_up(self, uint64_t address, Entry* entry) noexcept
    cdef bint _look_up_in_module(self, Memory memory, uint64_t address, Entry* entry) noexcept
    cdef void _from_entry(self, const Entry* entry, int place) noexcept
    cdef void _without_entry(self, Memory memory, uint64_t pc, bint exact, int place) noexcept
    cdef bint _is_in_frame(self, Memory memory, uint64_t pc) noexcept
