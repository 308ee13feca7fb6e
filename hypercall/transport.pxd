cdef class Transport:
    cpdef long hypercall(self, unsigned int op, unsigned long long first, unsigned long long second) except? -1
    cpdef long long now(self) except? -1
    cpdef void sleep_until(self, long long deadline) except *
