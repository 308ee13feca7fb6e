cimport cython
from libc.stdint cimport uint64_t

from symbolize.ocaml.lwt.values cimport Block, Values

cdef enum:
    MAX_WAITERS = 128
    MAX_BRANCHES = 256

cdef struct Waiter:
    uint64_t closure
    uint64_t function  # the program's code that it will run, or 0
    uint64_t result    # the promise that it will resolve, or 0

@cython.final
cdef class Promises:
    cdef readonly Values values
    cdef uint64_t _own_start, _own_end
    cdef uint64_t _branches[MAX_BRANCHES]
    cdef int _branch_count

    cdef bint is_own(self, uint64_t code) noexcept
    cdef int follow(self, uint64_t promise, uint64_t* functions, int* count) noexcept
    cdef bint read_waiter(self, Block* closure, Waiter* waiter) noexcept
    cdef uint64_t programs_code(self, const Block* closure) noexcept
    cdef uint64_t _underlying(self, const Block* promise, bint* is_odd) noexcept
    cdef bint _next_closure(self, const Block* closure, uint64_t* index, Block* found) noexcept
    cdef uint64_t _finaliser(self, Block* closure) noexcept
    cdef void _unwrap(self, Block* wrapper, Waiter* waiter) noexcept
    cdef void _begin_waiters(self, uint64_t promise) noexcept
    cdef bint _next_waiter(self, Waiter* waiter) noexcept
