cdef class Transport:
    cpdef long hypercall(self, unsigned int op, unsigned long long first, unsigned long long second) except? -1
