from hypercall.transport cimport Transport

ctypedef int (*Xencall2)(void*, unsigned int, unsigned long long, unsigned long long) noexcept

cdef class NativeTransport(Transport):
    cdef object _libraries
    cdef void* _handle
    cdef Xencall2 _xencall2

    cpdef long hypercall(self, unsigned int op, unsigned long long first, unsigned long long second) except? -1
