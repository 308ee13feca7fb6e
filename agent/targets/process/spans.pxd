cimport cython

cdef struct Span:
    unsigned long long start, end, shift

@cython.final
cdef class Spans:
    cdef bytes _packed
    cdef const Span* _spans
    cdef int _count
    cdef dict recent_pages

    cdef const Span* find(self, unsigned long long address) noexcept
