cimport cython

from agent.targets.process.landmarks cimport Landmarks
from agent.targets.process.memory cimport ProcessMemory
from agent.targets.process.threads cimport Roster, Thread
from agent.targets.process.tracer cimport Tracer
from agent.sampling.target cimport Look, Target
from agent.base.clock cimport Clock

@cython.final
cdef class ProcessTarget(Target):
    cdef object _process, _layout, _escort, _ending
    cdef bint _idle, _wants_all, _in_doubt
    cdef ProcessMemory _memory
    cdef Landmarks _landmarks
    cdef Roster _roster
    cdef Tracer _tracer
    cdef list _stacks, _chosen, _late, _doubtful
    cdef int _outstanding
    cdef long long _samples
    cdef long long _surveyed, _refused_since, _refreshed, _next_refresh, _next_suspicion
    cdef unsigned long long _registers[17]
    cdef unsigned long long _frames[4096]

    cdef int _add_look(self, int thread, int state, long long cpu_time, object stack) except -1
    cdef void _look_at(self, Thread thread) except *
    cdef void _look_at_sleeper(self, Thread thread, int index) except *
    cdef void _collect(self, long long deadline, bint this_tick) except *
    cdef void _sample(self, int number) except *
    cdef int _walk(self, Thread thread) noexcept
    cdef object _finish(self, int depth)
    cdef void _file(self, Thread thread, int depth) except *
    cdef void _choose(self, Thread thread, int index) except *
    cdef object _walk_asleep(self, Thread thread, object bed)
    cdef void _count(self, Thread thread) except *
    cdef bint _is_known(self, Thread thread, int depth) noexcept
    cdef bint _was_queued(self, Thread thread) except -1
    cdef object _ticks_on_cpu(self, Thread thread)
    cdef void wait_until(self, long long deadline) except *

@cython.final
cdef class _WatchfulClock(Clock):
    cdef ProcessTarget target
