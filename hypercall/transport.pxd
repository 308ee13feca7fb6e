from hypercall.clock cimport Clock

cdef class Transport(Clock):
    cpdef long hypercall(self, unsigned int op, unsigned long long first, unsigned long long second) except? -1
