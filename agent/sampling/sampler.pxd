from agent.sampling.schedule cimport Schedule
from agent.sampling.target cimport ThreadStatus, Target
from agent.base.clock cimport Clock

cdef struct Record:
    long long value
    unsigned int number
    unsigned char kind
    unsigned char end
    unsigned short depth

cdef class Sampler:
    cdef Target _target
    cdef Clock _clock
    cdef Schedule schedule
    cdef readonly bint ended
    cdef unsigned char* _buffer
    cdef size_t _size
    cdef size_t _capacity
    cdef int _watched
    cdef long long _time_off_cpu

    cpdef long long deadline(self) noexcept
    cpdef void step(self) except *
    cdef int _poll(self, int kind, long long now) except -2
    cdef void _watch_loss(self, long long now, int count) noexcept
    cdef long long _sample(self, int count) except -1
    cdef long long _take_stacks(self, int count) except -1
    cdef Record* _add(self, int kind, long long value, unsigned int number) noexcept
    cdef void _add_statuses(self, int count) noexcept
    cdef void _reserve(self, size_t size) except *
