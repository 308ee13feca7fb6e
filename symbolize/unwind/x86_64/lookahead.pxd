cimport cython
from libc.stdint cimport int64_t, uint64_t

from symbolize.unwind.memory cimport Memory
from symbolize.unwind.x86_64.code_path cimport CodePath
from symbolize.unwind.rule cimport Rule

cdef enum:
    MAX_FORKS = 64
    MAX_BRANCHES = 384
    BRANCH_SLOTS = 512  # a hash table, which must never be full

@cython.final
cdef class Lookahead:
    cdef int budget
    cdef bint incomplete
    cdef uint64_t page_address
    cdef const unsigned char* page
    cdef unsigned char code[32]
    cdef CodePath forks[MAX_FORKS]
    cdef uint64_t branches[BRANCH_SLOTS]
    cdef unsigned char slots_used[BRANCH_SLOTS]
    cdef int forks_made, forks_taken, branch_count

    cdef void begin_walk(self) noexcept
    cdef bint spend(self) noexcept
    cdef bint fetch(self, Memory memory, uint64_t address) noexcept
    cdef void infer(self, Memory memory, uint64_t pc, bint exact, Rule* rule) noexcept
    cdef void _use_frame_pointer(self, Memory memory, CodePath* call, Rule* rule) noexcept
    cdef bint _come_from_prologue(self, Memory memory, uint64_t site, CodePath* path) noexcept
    cdef uint64_t _prologue_before(self, Memory memory, uint64_t site) noexcept
    cdef bint _read(self, Memory memory, uint64_t address) noexcept
    cdef void _start(self, CodePath* path, uint64_t pc) noexcept
    cdef int _step(self, Memory memory, CodePath* path) noexcept
    cdef int _leave_switch(self, Memory memory, CodePath* path, uint64_t jump) noexcept
    cdef uint64_t _default_case(self, Memory memory, uint64_t start, uint64_t jump) noexcept
    cdef bint _go_on(self, CodePath* path, int outcome) noexcept
    cdef bint _postpone(self, const CodePath* path, int64_t distance) noexcept
    cdef bint _first_visit(self, uint64_t address) noexcept
