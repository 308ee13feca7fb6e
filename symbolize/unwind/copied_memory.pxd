from symbolize.unwind.memory cimport Memory

cdef class CopiedMemory(Memory):
    cdef object read
    cdef readonly dict pages

    cdef const unsigned char* page(self, unsigned long long address) noexcept
