# posix.time declares these functions under <sys/time.h>, which does not have them.
cdef extern from "<time.h>":
    pass

cdef class Clock:
    cpdef long long now(self) except? -1
    cpdef void sleep_until(self, long long deadline) except *
