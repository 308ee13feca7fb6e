cdef class Memory:
    cdef const unsigned char* page(self, unsigned long long address) noexcept
