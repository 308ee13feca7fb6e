cimport cython
from libc.stdint cimport uint64_t

from symbolize.unwind.memory cimport Memory

cdef enum:
    CACHED_PAGES = 16
    MAX_UNFINISHED = 288
    MAX_ORIGINALS = 32

cdef struct Block:
    uint64_t address  # of its fields, other than the first
    uint64_t first
    uint64_t size
    int tag

@cython.final
cdef class Values:
    cdef Memory _memory
    cdef readonly bint failed
    cdef long long _reads_left
    cdef uint64_t _code_start, _code_end, _generated_end
    cdef uint64_t young_start, young_end
    cdef uint64_t _page_numbers[CACHED_PAGES]
    cdef const uint64_t* _pages[CACHED_PAGES]
    cdef uint64_t _unfinished[MAX_UNFINISHED]
    cdef uint64_t _originals[MAX_ORIGINALS]
    cdef int _unfinished_count, _original_count

    cpdef void begin(self, Memory memory, long long reads) noexcept
    cdef uint64_t word(self, uint64_t address) noexcept
    cdef bint is_young(self, uint64_t value) noexcept
    cdef void distrust(self, uint64_t address) noexcept
    cdef void note_original(self, uint64_t original) noexcept
    cdef void complete(self, Block* block) noexcept
    cdef bint open(self, uint64_t value, Block* block) noexcept
    cdef bint expect(self, uint64_t value, Block* block, int tag, uint64_t size) noexcept
    cdef uint64_t field(self, const Block* block, uint64_t index) noexcept
    cdef uint64_t first_captured(self, Block* closure) noexcept
    cdef uint64_t code_of(self, const Block* closure) noexcept
