cimport cython
from libc.stdint cimport uint32_t, uint64_t

from symbolize.ocaml.heap.blocks cimport Blocks

@cython.final
cdef class Bigarrays:
    cdef Blocks _blocks
    cdef object _identifier_of
    cdef dict _is_bigarray
    cdef uint64_t _max_size

    cdef bint owns_buffer(self, uint32_t block) except -1
    cdef uint64_t proxy(self, uint32_t block) noexcept
    cdef uint64_t buffer_size(self, uint32_t block) noexcept
    cdef uint64_t _allocated_size(self, uint64_t data) noexcept
