cimport cython

cdef enum:
    MARK_SIZE = 16

cdef struct Stretch:
    unsigned long long start, end, mark_address
    unsigned char mark[MARK_SIZE]

@cython.final
cdef class Landmarks:
    cdef bytes _packed
    cdef const Stretch* _stretches
    cdef int _count

    cdef bint vouch_for(self, int thread, const unsigned long long* frames, int depth) noexcept
    cdef const Stretch* _find(self, unsigned long long address) noexcept
