cimport cython
from libc.stdint cimport uint32_t, uint64_t

from symbolize.ocaml.heap.graph cimport Graph

@cython.final
cdef class Charger:
    cdef Graph _graph
    cdef object _frames, _holder_of_code
    cdef dict _holders
    cdef uint32_t[::1] _frame_of, _labels
    cdef uint64_t[::1] _sizes, _items
    cdef unsigned char[::1] _parts
    cdef unsigned char _kinds[16]
    cdef unsigned char _is_item[16]
    cdef uint32_t _last_parent, _last_label, _last_child

    cdef uint32_t _charge_block(self, uint32_t node, uint32_t frame) except? 0
    cdef uint32_t _charge_outside(self, uint32_t frame, int kind, uint64_t size) except? 0
    cdef uint32_t _shared_frame(self, uint32_t node, uint32_t frame) except? 0
    cdef uint32_t _closure_holder(self, uint32_t node) except? 0
    cdef uint32_t _child(self, uint32_t frame, uint32_t holder, int kind) except? 0
    cdef inline uint32_t _holder(self, uint32_t frame) noexcept
    cdef inline bint _is_kind(self, uint32_t frame, int kind) noexcept
