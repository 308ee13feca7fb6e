cdef class Schedule:
    cdef readonly long long deadline
    cdef readonly long long period
    cdef long long _mean_pause
    cdef long long _ticks
    cdef long long _last_pause
    cdef long long _overlap
    cdef long long _losses
    cdef long long _shortfall
    cdef unsigned int _missed
    cdef unsigned long long _random

    cpdef unsigned int arrive(self, long long now) noexcept
    cpdef void note_loss(self, long long lost) noexcept
    cpdef void advance(self, long long now, long long pause) noexcept
    cdef long long _step(self, long long gap) noexcept
