cdef class Memory:
    cdef const unsigned char* page(self, unsigned long long address) noexcept

cdef bint copy_out(Memory memory, unsigned long long address, void* into, size_t size) noexcept
cdef unsigned long long peek(Memory memory, unsigned long long address) noexcept
