from libc.stdint cimport uint64_t

from agent.sampling.target cimport ThreadStatus, Target
from agent.targets.xen.choice cimport Choice
from agent.targets.xen.counters.states cimport StateTimes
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
    cdef Choice _choice
    cdef readonly StateTimes states
    cdef uint64_t[::1] _halts
    cdef bint _in_xen
    cdef bint _every_vcpu
    cdef int[::1] _context_requests

    cdef int poll(self) except -2
    cdef int look(self) except -2
    cdef int _poll(self, bint is_tick) except -2
    cdef bint pause(self) except -1
    cdef bint registers(self, int index, unsigned long long* registers) noexcept
    cdef int walk(self, int index, unsigned long long* frames, unsigned char* end) noexcept
    cdef bint resume(self) except -1
    cdef bint _is_halt(self, unsigned long long address) noexcept
    cdef bint _follows_hypercall(self, unsigned long long address) noexcept
