from hypercall.pause cimport VcpuState

cdef struct Watched:
    long long elapsed, running
    long long found[3]
    long long polled, cpu_time, state

cdef class StateTimes:
    cdef object _memory
    cdef Watched* _vcpus
    cdef int _count
    cdef object _taken

    cdef void observe(self, int index, long long now, VcpuState vcpu) noexcept
