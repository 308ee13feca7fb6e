from agent.sampling.target cimport ThreadStatus, Target
from hypercall.guest_memory cimport GuestMemory
from hypercall.pause cimport DomainPauser, VcpuState, control_register, read_registers
from symbolize.unwind.memory cimport Memory

cdef class _DomainMemory(Memory):
    cdef GuestMemory _guest

    cdef const unsigned char* page(self, unsigned long long address) noexcept

cdef class DomainTarget(Target):
    cdef DomainPauser _pauser
    cdef GuestMemory _guest
    cdef object _claim
    cdef object _idle_addresses
    cdef bint _every_vcpu
    cdef long long _unmapped_at
    cdef int[::1] _context_requests
    cdef double[::1] _waiting

    cdef int poll(self) except -2
    cdef void _watch_contention(self) noexcept
    cdef bint pause(self) except -1
    cdef bint registers(self, int index, unsigned long long* registers) noexcept
    cdef bint resume(self) except -1
