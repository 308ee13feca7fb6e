cimport cython
from libc.stdint cimport uint32_t, uint64_t

from symbolize.ocaml.heap.bigarrays cimport Bigarrays
from symbolize.ocaml.heap.blocks cimport Blocks

@cython.final
cdef class Graph:
    cdef readonly Blocks blocks
    cdef Bigarrays bigarrays
    cdef readonly uint32_t count
    cdef readonly uint64_t live, live_young, uncollected_outside, pointers, strays
    cdef readonly uint32_t[::1] items, parents, last_edges, edge_sources, earlier_edges
    cdef readonly dict outside
    cdef uint32_t[::1] captors
    cdef uint32_t[::1] _nodes, _cursors
    cdef uint32_t _edges, _floor, _first_buffer
    cdef uint64_t _statics_start, _statics_size
    cdef dict _buffers, _pending
    cdef object _read_fiber, _progress

    cdef uint64_t code_of(self, uint32_t closure) noexcept
    cdef uint32_t _index(self, uint32_t item) noexcept
    cdef void _search(self, uint32_t root) except *
    cdef uint32_t _next_child(self, uint32_t node) except? 0
    cdef void _read_ahead(self, uint32_t array, uint32_t first, uint32_t count) noexcept
    cdef uint32_t _add_node(self, uint32_t item, uint32_t parent) except 0
    cdef void _add_edge(self, uint32_t source, uint32_t target) except *
    cdef void _open_block(self, uint32_t node, uint32_t block) except *
    cdef uint32_t _buffer_of(self, uint32_t bigarray) except 0
