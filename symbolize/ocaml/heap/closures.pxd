from libc.stdint cimport uint32_t, uint64_t

from symbolize.ocaml.heap.blocks cimport Blocks

cdef uint32_t first_captured(Blocks blocks, uint32_t closure) noexcept
cdef uint64_t code_of(Blocks blocks, uint32_t closure) noexcept
