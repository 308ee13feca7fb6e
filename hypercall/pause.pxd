from hypercall.transport cimport Transport

cdef struct Entry:
    unsigned long long op
    volatile long long result
    unsigned long long[6] args

cdef struct Vcpu:
    bint online
    bint blocked
    bint running
    long long cpu_time

cdef class PauseWindow:
    cdef Transport _transport
    cdef object _buffer
    cdef readonly int vcpus
    cdef readonly unsigned int flags
    cdef unsigned short _domain_id
    cdef unsigned char[16] _uuid
    cdef Entry* _survey
    cdef Entry* _pause
    cdef Entry* _release
    cdef unsigned char* _requests
    cdef unsigned char* _contexts
    cdef unsigned char* _witness
    cdef volatile unsigned long long* _phase
    cdef int _wanted

    cpdef bint survey(self) except -1
    cdef Vcpu vcpu(self, int index) noexcept
    cpdef int want(self, int index) noexcept
    cpdef bint pause(self) except -1
    cdef bint all_blocked(self) noexcept
    cdef const unsigned char* context(self, int index, int ticket) noexcept
    cpdef bint release(self) except -1
    cdef unsigned char* _request(self, int index) noexcept
    cdef void _multicall(self, Entry* entries, int count) except *

cdef void read_registers(const unsigned char* context, unsigned long long* registers) noexcept
cdef unsigned long long control_register(const unsigned char* context, int number) noexcept
