cdef class Tree:
    cdef readonly unsigned int size
    cdef readonly object parents, keys, depths
    cdef unsigned int[::1] _parents, _depths, _slots
    cdef unsigned long long[::1] _keys
    cdef unsigned long long _multiplier
    cdef int _shift

    cpdef unsigned int child(self, unsigned int parent, unsigned long long key) except 0
    cdef size_t _slot_of(self, unsigned int parent, unsigned long long key) noexcept
    cdef int _grow(self) except -1
