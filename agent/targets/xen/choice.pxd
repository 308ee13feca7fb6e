cimport cython

from agent.sampling.target cimport ThreadStatus
from agent.targets.xen.contention cimport Contention
from hypercall.pause cimport VcpuState

@cython.final
cdef class Choice:
    cdef list _vcpus
    cdef long long _now
    cdef bint _granted
    cdef bint _sparing
    cdef double _grants, _fraction

    cdef Contention of(self, int index)
    cdef void observe(self, int index, long long now, VcpuState vcpu, bint is_tick) noexcept
    cdef int grant(self, long long period, bint may_cost) noexcept
    cdef void choose(self, int index, VcpuState vcpu, ThreadStatus* status) noexcept
    cdef bint is_sample(self, int index, VcpuState vcpu, bint at_halt, bint at_call) noexcept
    cdef long long next_look(self) noexcept
    cdef double _next_gap(self) noexcept
    cdef bint _wants_waiting(self, Contention contention) noexcept
