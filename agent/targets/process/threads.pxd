cimport cython

@cython.final
cdef class Thread:
    cdef readonly int id
    cdef int _counters_file, _syscall_file
    cdef char _syscall[256]
    cdef readonly bint asleep
    cdef bint ran
    cdef bint listed
    cdef long long last_ran_at
    cdef readonly long long cpu_time
    cdef readonly long long runs
    cdef long long queued_time
    cdef long long credited_time, sampled_time
    # What the target knows of it.
    cdef int status_index
    cdef long long interrupted_at, cpu_time_at_interrupt, queued_time_at_interrupt, reported_cpu_time
    cdef int ticks_awaited
    cdef object sleep_stack

    cdef bint read_counters(self) noexcept
    cdef bint poll(self, long long now) noexcept
    cdef bint is_dormant(self, long long now) noexcept
    cdef long long report_cpu_time(self) noexcept
    cdef void note_interrupt(self, int status_index, long long now) noexcept
    cdef bint was_queued(self, long long now) noexcept

@cython.final
cdef class ThreadList:
    cdef int _pid, _folder
    cdef dict threads
    cdef long long _exited_time
    cdef long long unattributed_time
    cdef long long _now, _interval, _unseen_time
    cdef int _dormant_cursor
    cdef bint all_asleep

    cdef void poll(self, long long now) except *
    cdef void credit_unseen_time(self, Thread thread) noexcept
