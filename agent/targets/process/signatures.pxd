cimport cython

cdef enum:
    SIGNATURE_SIZE = 16  # as in symbolize.address_space

cdef struct Entry:
    unsigned long long start, end, signature_address
    unsigned char signature[SIGNATURE_SIZE]

@cython.final
cdef class SignatureTable:
    cdef bytes _packed
    cdef const Entry* _entries
    cdef int _count

    cdef bint matches(self, int thread, const unsigned long long* frames, int depth) noexcept
    cdef const Entry* _find(self, unsigned long long address) noexcept
