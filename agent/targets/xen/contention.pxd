cimport cython

from hypercall.pause cimport VcpuState

@cython.final
cdef class Contention:
    cdef bint contended
    cdef bint waiting
    cdef bint stuck
    cdef bint overdue
    cdef double share
    cdef long long cpu_time
    cdef bint _boosts
    cdef bint _was_running
    cdef bint _ever_ran
    cdef long long _seen_at
    cdef long long _ticked_at
    cdef long long _gained_since_tick
    cdef long long _pressure
    cdef long long _last_wait
    cdef long long _steady
    cdef double _unseen
    cdef bint _ticked_since_read
    cdef long long _read_cpu_time
    cdef long long _paused_at
    cdef long long _paused_cpu_time
    cdef long long _checked_at
    cdef long long _wait_began
    cdef long long _usual_wait
    cdef bint _wait_was_cut
    cdef int _cut_waits

    cdef void observe(self, long long now, VcpuState vcpu, bint is_tick) noexcept
    cdef bint is_displaced(self) noexcept
    cdef bint is_steady(self) noexcept
    cdef bint has_slept(self) noexcept
    cdef bint has_moved(self) noexcept
    cdef bint is_free_to_read(self, long long now) noexcept
    cdef bint waits_out_turns(self) noexcept
    cdef long long next_look(self) noexcept
    cdef void note_read(self, VcpuState vcpu, bint by_choice) noexcept
    cdef void excuse_wait(self) noexcept
    cdef void note_release(self, long long now, VcpuState vcpu) noexcept
    cdef void forget(self) noexcept
    cdef void _weigh_tick(self, long long now, VcpuState vcpu) noexcept
    cdef void _check_return(self, long long now, VcpuState vcpu) noexcept
    cdef void _time_wait(self, long long now, long long gained) noexcept
    cdef long long _end_of_wait(self) noexcept
    cdef void _press(self, long long amount) noexcept
