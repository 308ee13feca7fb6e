cdef class Clock:
    cpdef long long now(self) except? -1
    cpdef void sleep_until(self, long long deadline) except *
