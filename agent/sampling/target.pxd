from agent.base.clock cimport Clock
from symbolize.ocaml.lwt.callback cimport CallbackReader
from symbolize.unwind.memory cimport Memory
from symbolize.unwind.walker cimport Walker

cdef struct ThreadStatus:
    unsigned int thread
    int state
    bint wanted
    long long cpu_time

cdef class Target:
    cdef readonly Clock clock
    cdef long long period
    cdef public bint may_cost
    cdef int sharing
    cdef long long look_at
    cdef Memory memory
    cdef Walker walker
    cdef CallbackReader callbacks
    cdef size_t lwt_size
    cdef ThreadStatus* statuses
    cdef int _capacity

    cdef void reserve(self, int count) except *
    cdef int poll(self) except -2
    cdef int look(self) except -2
    cdef bint pause(self) except -1
    cdef bint registers(self, int index, unsigned long long* registers) noexcept
    cdef int walk(self, int index, unsigned long long* frames, unsigned char* end) noexcept
    cdef bint resume(self) except -1
