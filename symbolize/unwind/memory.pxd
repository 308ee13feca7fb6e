cdef class Memory:
    cdef const unsigned char* page(self, unsigned long long address) noexcept

cdef unsigned long long peek(Memory memory, unsigned long long address) noexcept
