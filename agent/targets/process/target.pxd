cimport cython

from agent.base.clock cimport Clock
from agent.sampling.target cimport ThreadStatus, Target
from agent.targets.process.stack_reader cimport StackReader
from agent.targets.process.threads cimport Thread, ThreadList
from agent.targets.process.tracer cimport Tracer

@cython.final
cdef class ProcessTarget(Target):
    cdef object _process, _tracker, _cpu_follower, _ending
    cdef bint _idle, _wait_for_all
    cdef ThreadList _thread_list
    cdef Tracer _tracer
    cdef StackReader _reader
    cdef list _stacks, _to_stop, _late_stacks, _unverified_stacks
    cdef int _stops_due
    cdef long long _samples, _tick_time, _refused_since

    cdef int _add_status(self, int thread, int state, long long cpu_time, object stack) except -1
    cdef void _poll_thread(self, Thread thread) except *
    cdef void _poll_sleeper(self, Thread thread, int index) except *
    cdef void _collect_stops(self, long long deadline, bint this_tick) except *
    cdef void _sample(self, int number) except *
    cdef void _assign_stack(self, Thread thread) except *
    cdef void _request_stop(self, Thread thread, int index) except *
    cdef void _count_sample(self, Thread thread) except *
    cdef void collect_until(self, long long deadline) except *

@cython.final
cdef class _CollectingClock(Clock):
    cdef ProcessTarget target
