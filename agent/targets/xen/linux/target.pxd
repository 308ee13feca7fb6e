cimport cython
from libc.stdint cimport uint64_t

from agent.targets.xen.target cimport DomainTarget
from hypercall.guest_memory cimport GuestMemory
from symbolize.linux.walker cimport SystemWalker
from symbolize.unwind.memory cimport Memory

cdef enum:
    REMEMBERED = 64

cdef struct Translation:
    uint64_t number
    const unsigned char* page

@cython.final
cdef class VcpuWalker(Memory):
    cdef GuestMemory guest
    cdef SystemWalker system
    cdef uint64_t cr3
    cdef bint hvm, has_own_tables
    cdef Translation translations[REMEMBERED]

    cdef void enter(self, const unsigned char* context, uint64_t sp) noexcept
    cdef void _use_tables(self, const unsigned char* context) noexcept
    cdef int walk_into(self, const unsigned char* context, const unsigned long long* registers, unsigned long long* frames) noexcept
    cdef bint is_halt(self, const unsigned long long* registers) noexcept

@cython.final
cdef class LinuxTarget(DomainTarget):
    cdef VcpuWalker _vcpu
    cdef object _feed
    cdef bint _has_halted
