from libc.stdint cimport uint32_t

from symbolize.ocaml.heap.blocks cimport Blocks

cpdef enum Part:
    NO_PART
    ARRAY
    BUCKET
    BUCKETS
    LIST_CELL
    MAP_NODE
    PROMISE
    PROMISE_STATE
    QUEUE
    QUEUE_CELL
    RING_NODE
    SET_NODE
    TABLE

cdef Part part_of(Blocks blocks, uint32_t block, uint32_t parent, Part parents_part) noexcept
cpdef bint is_pending_promise(Blocks blocks, uint32_t block) noexcept
