cimport cython

@cython.final
cdef class Thread:
    cdef readonly int id
    cdef int _counters_file, _syscall_file
    cdef char _syscall[256]
    cdef readonly bint asleep
    cdef bint ran
    cdef bint listed
    cdef long long moved_at
    cdef readonly long long cpu_time
    cdef readonly long long runs
    cdef long long queued_time
    cdef long long inherited, sampled_time
    # What the target knows of it.
    cdef int look
    cdef long long chosen_at, cpu_time_then, queued_time_then, cpu_time_shown
    cdef int ticks_awaited
    cdef object nap

    cdef bint read_counters(self) noexcept
    cdef bint poll(self, long long now) noexcept
    cdef bint is_dormant(self, long long now) noexcept

@cython.final
cdef class Roster:
    cdef int _pid, _folder
    cdef dict threads
    cdef long long _of_departed
    cdef long long written_off
    cdef long long _now, _gap, _unseen
    cdef int _turn
    cdef bint all_asleep

    cdef void poll(self, long long now) except *
    cdef void bequeath(self, Thread thread) noexcept
