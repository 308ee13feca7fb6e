cimport cython

from agent.base.clock cimport Clock
from agent.targets.process.memory cimport ProcessMemory
from agent.targets.process.signatures cimport SignatureTable
from agent.targets.process.threads cimport Thread
from symbolize.unwind.walker cimport Walker

@cython.final
cdef class StackReader:
    cdef bint stale
    cdef unsigned long long registers[17]
    cdef object _tracker
    cdef Clock _clock
    cdef ProcessMemory _memory
    cdef Walker _walker
    cdef SignatureTable _signatures
    cdef long long _next_routine_refresh, _next_refresh, _accept_truncated_until
    cdef int _depth
    cdef unsigned long long _frames[4096]

    cdef void walk(self, Thread thread) noexcept
    cdef object stack(self)
    cdef bint verify(self, Thread thread, long long now, bint accept_truncated) noexcept
    cdef bint read_sleeper(self, Thread thread, long long now, bint accept_truncated) except -1
    cdef object _walk_asleep(self, Thread thread, object call, long long now, bint accept_truncated)
    cdef bint needs_refresh(self) except -1
