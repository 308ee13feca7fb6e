from libc.stdint cimport uint64_t

cdef size_t last_up_to(const uint64_t* words, size_t count, uint64_t limit) noexcept
