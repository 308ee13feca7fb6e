cimport cython
from libc.stdint cimport int64_t, uint64_t

from symbolize.unwind.instruction cimport Instruction
from symbolize.unwind.memory cimport Memory
from symbolize.unwind.path cimport MOST_BRANCHES, MOST_FORKS, Path
from symbolize.unwind.rule cimport Rule

@cython.final
cdef class Lookahead:
    cdef int budget
    cdef bint hindered
    cdef uint64_t page_address
    cdef const unsigned char* page
    cdef unsigned char code[32]
    cdef Path forks[MOST_FORKS]
    cdef uint64_t branches[MOST_BRANCHES]
    cdef int forks_made, forks_taken, branch_count

    cdef void begin_walk(self) noexcept
    cdef bint fetch(self, Memory memory, uint64_t address) noexcept
    cdef void infer(self, Memory memory, uint64_t pc, bint exact, Rule* rule) noexcept
    cdef int _step(self, Path* path, const Instruction* instruction, Rule* rule) noexcept
    cdef bint _postpone(self, const Path* path, int64_t distance) noexcept
    cdef bint _first_visit(self, uint64_t address) noexcept
