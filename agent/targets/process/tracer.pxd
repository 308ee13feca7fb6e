cimport cython

from agent.targets.process.linux cimport user_regs_struct
from agent.base.clock cimport Clock

@cython.final
cdef class Tracer:
    cdef set awaited
    cdef bint in_call
    cdef int _signal, _spins_skipped, _spins_to_skip
    cdef user_regs_struct _saved

    cdef bint interrupt(self, int thread) except -1
    cdef bint is_awaited(self, int thread) except -1
    cdef int next_stop(self, long long timeout_ns) except -1
    cdef int spin_for_stop(self, Clock clock) except -1
    cdef bint read_registers(self, int thread, unsigned long long* registers) noexcept
    cdef void detach(self, int thread) except *
    cdef int _stopped_thread(self) except -1
