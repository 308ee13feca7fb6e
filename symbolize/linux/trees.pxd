cimport cython
from libc.stdint cimport uint64_t

from symbolize.linux.offsets cimport Offsets
from symbolize.unwind.memory cimport Memory

# Where each struct of a tree has its node, its start, and its end or else its size.
cdef struct Shape:
    uint64_t node, start, end
    bint is_sized

@cython.final
cdef class Trees:
    cdef Offsets at

    cpdef uint64_t module_region(self, Memory memory, uint64_t address) noexcept
    cpdef uint64_t bpf_symbol(self, Memory memory, uint64_t address) noexcept
    cdef uint64_t vma(self, Memory memory, uint64_t mm, uint64_t address) noexcept
    cdef uint64_t _in_maple_tree(self, Memory memory, uint64_t entry, uint64_t address) noexcept
    cdef uint64_t _in_latch_tree(self, Memory memory, uint64_t tree, Shape shape, uint64_t address) noexcept
    cdef uint64_t _in_tree(self, Memory memory, uint64_t node, Shape shape, uint64_t address) noexcept

cdef unsigned int peek32(Memory memory, uint64_t address) noexcept
