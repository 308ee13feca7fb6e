from libc.stdint cimport uint64_t

from symbolize.unwind.memory cimport Memory

cdef uint64_t find_hidden_parent(Memory memory, uint64_t c_frames) noexcept
