cimport cython

from agent.targets.process.linux cimport user_regs_struct

@cython.final
cdef class Tracer:
    cdef set awaited
    cdef int _signal
    cdef user_regs_struct _saved

    cdef bint interrupt(self, int thread) except -1
    cdef bint is_awaited(self, int thread) except -1
    cdef int next_stop(self, long long patience) except -1
    cdef bint read_registers(self, int thread, unsigned long long* registers) noexcept
    cdef void let_go(self, int thread) except *
    cdef int _stopped_thread(self) except -1
