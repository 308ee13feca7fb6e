from hypercall.transport cimport Transport

cdef struct MulticallEntry:
    unsigned long long op
    volatile long long result
    unsigned long long[6] args

cdef struct VcpuState:
    bint online
    bint blocked
    bint running
    long long cpu_time

cdef class DomainPauser:
    cdef Transport _transport
    cdef object _buffer
    cdef readonly int vcpus
    cdef readonly unsigned int flags
    cdef unsigned short _domain_id
    cdef unsigned char[16] _uuid
    cdef MulticallEntry* _poll
    cdef MulticallEntry* _before_pause
    cdef MulticallEntry* _pause
    cdef MulticallEntry* _release
    cdef unsigned char* _requests
    cdef unsigned char* _contexts
    cdef unsigned char* _journal
    cdef volatile unsigned long long* _phase
    cdef int _requested

    cpdef bint poll(self) except -1
    cdef VcpuState vcpu(self, int index) noexcept
    cpdef int request_context(self, int index) noexcept
    cpdef bint pause(self) except -1
    cdef bint all_blocked(self) noexcept
    cdef const unsigned char* context(self, int index, int number) noexcept
    cpdef bint release(self) except -1
    cdef unsigned char* _request(self, int index) noexcept
    cdef void _multicall(self, MulticallEntry* entries, int count) except *

cdef void read_registers(const unsigned char* context, unsigned long long* registers) noexcept
cdef unsigned long long control_register(const unsigned char* context, int number) noexcept
